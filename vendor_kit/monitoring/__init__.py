"""Conformal scores, the drift alarm, and the order of review."""
