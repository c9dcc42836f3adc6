"""The modules that training's tasks need. A worker imports them in a thread, before any task."""

import numba
import zarr

from orchestrator.engines import retries
from orchestrator.ingest import census, datasets, overlap
from orchestrator.training import scoring

__all__ = ["census", "datasets", "numba", "overlap", "retries", "scoring", "zarr"]
