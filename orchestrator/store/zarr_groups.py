"""MOVED"""

from orchestrator.store.chunk_format import names_as_written as names_as_written  # MOVED
