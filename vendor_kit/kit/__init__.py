"""The signed kit: keys, splitting, building, and the file itself."""
