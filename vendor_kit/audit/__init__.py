"""Site reports, the fleet audit, the simulation, and their HTML."""
