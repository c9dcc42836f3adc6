"""find and erase.

`sought.py` tells which words are the id. `rows.py` finds its rows in the chunks, and `mentions.py`
its traces in manifests and origins. `find.py` does both for the store's `inventory.py`, and
`limits.py` says what that leaves open. `erase.py` acts on what was found.
"""
