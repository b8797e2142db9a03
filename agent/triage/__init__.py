"""Find past verdicts, group open alerts, and label many at once."""
