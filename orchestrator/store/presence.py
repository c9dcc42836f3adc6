"""MOVED"""

from orchestrator.store.chunk_format import missing_chunks as missing_chunks  # MOVED
