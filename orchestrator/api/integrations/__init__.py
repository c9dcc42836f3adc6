"""Adapters that hand results to other libraries: pandas, Dask and MLflow."""
