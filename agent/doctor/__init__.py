"""Health checks of the host and the site."""
