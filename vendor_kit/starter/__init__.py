"""A kit from the published EMBER2024 model and its test weeks."""
