"""Find the Windows programs inside mail, archives and disk images."""
