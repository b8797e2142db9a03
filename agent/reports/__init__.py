"""What a site tells its people and its vendor: status, models, drift and the site report."""
