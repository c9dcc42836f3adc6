"""Judging finished models. Each operation starts in the file of its name.

`evaluate.py` scores a table, `assess.py` does the work of `validate`, `diff.py` compares two runs,
and `stored_rows.py` gives back a run's rows.
"""
