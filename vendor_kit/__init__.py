"""What the vendor ships and runs: the `insitu-vendor` command."""
