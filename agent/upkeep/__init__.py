"""Looking after a site: backups, restores and health checks."""
