"""What a site runs: the `insitu` command and its daemon."""
