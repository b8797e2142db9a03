"""What an attacker controls, and simulated attacks on vectors."""
