"""Turning the arguments of the public functions into records."""
