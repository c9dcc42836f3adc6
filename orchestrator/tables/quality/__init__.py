"""Columns that would train without an error, but not as was meant. Start at `findings.py`."""
