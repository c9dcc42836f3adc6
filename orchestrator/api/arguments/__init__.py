"""The arguments of the public functions: their declarations, and their conversion to records."""
