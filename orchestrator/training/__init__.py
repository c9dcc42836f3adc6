"""Training a run. It starts in `train.py`, and `pipeline.py` has its steps in order.

The steps are in `reading.py`, `planning.py`, `leakage.py` and `recording.py`. Replay, audit and
review share the first, with `jobs.py` and `scoring.py`. `calibration.py` fits a run's
calibration, and `refit.py` plans a run on all rows of the `recorded_tables.py`. This file imports
nothing, so that a run that is taken from the store waits for neither XGBoost nor a cluster.

`reference.py` and `buckets.py` record the distributions that `drift` compares with.
`with_ids.py` stores the ids of scored tables.
"""
