"""From corrections to a candidate, and from a candidate to the active model."""
