"""The web console: pages rendered on the server, from the functions that the commands call."""
