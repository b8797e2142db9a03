"""Site reports and the fleet audit."""
