"""The published in-situ experiment, and attacks on its sites, from one kit."""
