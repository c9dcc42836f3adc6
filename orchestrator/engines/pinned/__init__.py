"""The engine that runs `xgboost.dask.train` on a fixed number of ranks and threads."""
