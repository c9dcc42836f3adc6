"""Local, CUDA or existing Dask clusters, and running one task for each rank."""
