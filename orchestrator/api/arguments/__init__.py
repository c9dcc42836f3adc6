"""Declaring the public functions' arguments, and turning them into records. See options.py."""
