"""Losses, intercepts and metrics. Add an objective in `losses.py`."""
