"""A saved run: its bundle, its place in a store, its export and its removal."""
