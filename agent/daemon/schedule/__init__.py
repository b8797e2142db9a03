"""Recurring jobs: retraining, expiry and the drift alarm."""
