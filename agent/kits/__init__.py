"""Starting a site from a kit, and giving it a newer one."""
