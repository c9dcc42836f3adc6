"""Entry points of other processes, which Dask and multiprocessing are given by name."""
