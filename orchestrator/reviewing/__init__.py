"""Judging finished models.

`evaluate.py` scores a table, `assess.py` does the work of `validate`, `drift.py` judges the counts
of `tally.py`, `diff.py` compares two runs, and `stored_rows.py` gives back a run's rows.
"""
