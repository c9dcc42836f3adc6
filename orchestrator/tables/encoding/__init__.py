"""Turning a reader's cells into the float32 and text columns that a model uses."""
