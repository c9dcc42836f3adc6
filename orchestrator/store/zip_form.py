"""MOVED"""

from orchestrator.store.archive import irregularities as irregularities  # MOVED
