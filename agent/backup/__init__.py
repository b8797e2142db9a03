"""Backups, restores, and the checks that a site is whole."""
