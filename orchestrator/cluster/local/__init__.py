"""A cluster on this machine: start.py starts one, and persistent.py keeps it between calls."""
