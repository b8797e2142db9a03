"""Forests, their scores and thresholds, and the rows that they judge."""
