"""Conformal evaluation, the online pool, and time-aware evaluation."""
