"""The `insitu-vendor` command, and the terminal plumbing that both commands share."""
