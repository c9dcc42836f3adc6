"""Every module that has tasks. A worker imports this one in a thread, before its first task."""

import duckdb

from orchestrator.ingest import census, datasets, overlap
from orchestrator.training import retries, scoring

__all__ = ["census", "datasets", "duckdb", "overlap", "retries", "scoring"]
