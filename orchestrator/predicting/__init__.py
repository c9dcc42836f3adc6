"""Applying a finished model to other rows."""
