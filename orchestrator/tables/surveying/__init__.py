"""What a source holds: its columns, their types and spellings, its saved index and its totals.

`survey.py` looks at one part, and `columns.py` decides from all of them.
"""
