"""The logical types of a training table, and holding all that comes later to them.

`recorded.py` gives the types, `rules.py` holds a later table's cells to them, and `literals.py` the
values of filters and splits.
"""
