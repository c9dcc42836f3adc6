"""MOVED"""

from orchestrator.ingest.census import cached_census as cached_census  # MOVED
