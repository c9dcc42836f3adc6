"""What a notebook's cell shows: live progress, and a view of each result."""
