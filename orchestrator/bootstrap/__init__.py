"""Entry points of other processes, which Dask and multiprocessing are given by name.

A local cluster starts at `fork_server.py`.
"""
