"""Local, CUDA or existing Dask clusters, and running one task for each rank.

Start at `connect`, which turns a `Placement` into the `Cluster` of cluster.py. All tasks and waits
go through that. local/ starts a cluster on this machine, and collective/ runs the ranks.
"""
