"""Where runs came from, how they differ, and how they are exported or removed."""
