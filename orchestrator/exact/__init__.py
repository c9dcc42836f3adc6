"""Array arithmetic that gives the same bits on every CPU and in every order of the rows.

Start with `sums.py` and `grid.py`, which make sums exact. `functions.py` has `exp` and `log`.
`order.py` and `areas.py` rank the rows of all ranks.
`tracing.py` and `interpreter.py` print this code as C, which `gpu/` runs.
Prediction runs without numba, so it needs only `arrays.py`, `series.py` and `links.py`.
"""
