"""Rates, statistical tests and the decision on a candidate. Nothing here does I/O."""
