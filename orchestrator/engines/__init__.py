"""Growing a job's trees on the workers. Start at `train_job` in `retries.py`.

It calls one of two engines: `portable/`, whose sums are exact, or `pinned.py`, which leaves the
rounds to `xgboost.dask`. The other files serve both.
"""
