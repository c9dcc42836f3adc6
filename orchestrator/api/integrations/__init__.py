"""Handing results to other libraries: pandas, Dask and MLflow."""
