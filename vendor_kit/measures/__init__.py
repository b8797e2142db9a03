"""Efficacy, diversity and the gate: verdicts in, figures out."""
