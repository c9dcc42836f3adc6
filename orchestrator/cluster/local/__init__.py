"""Starting a cluster on this machine."""
