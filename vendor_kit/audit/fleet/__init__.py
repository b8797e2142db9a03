"""The audit of many sites' reports."""
