"""Why a file scores as it does, and which files to review next."""
