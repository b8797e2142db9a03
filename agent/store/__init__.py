"""The site's directory and database."""
