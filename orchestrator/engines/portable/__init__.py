"""The engine that gives the same model on any number of ranks. Start at `rank.py`."""
