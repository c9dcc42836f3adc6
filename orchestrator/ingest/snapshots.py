"""MOVED"""

from orchestrator.ingest.sources import parts_of as parts_of  # MOVED
