"""The clamd protocol."""
