"""The long-running service: its sockets, watched folders and housekeeping."""
