"""Bytes to raw record to vector, in the EMBER version 3 format."""
