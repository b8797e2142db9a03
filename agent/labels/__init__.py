"""Corrections: what analysts say about files."""
