"""A vendor's experiments: simulated sites, timelines and the online pool."""
