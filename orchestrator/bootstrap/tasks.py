"""Every module that has tasks. A worker imports this one in a thread, before its first task."""

import duckdb
import zarr

from orchestrator.engines import retries
from orchestrator.ingest import census, datasets, overlap
from orchestrator.training import scoring

__all__ = ["census", "datasets", "duckdb", "overlap", "retries", "scoring", "zarr"]
