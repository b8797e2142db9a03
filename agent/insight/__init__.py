"""What a site can tell its people: status, drift, review and explanations."""
