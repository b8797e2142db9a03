"""Tables of feature rows, and the files they come from."""
