"""Several hosts on one site: moving it to PostgreSQL, inviting hosts, and joining."""
