"""From a kit and corrections to an assessed candidate."""
