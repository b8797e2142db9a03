"""Errors, files, progress and pages, which every layer uses."""
