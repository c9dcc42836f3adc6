"""MOVED"""

from orchestrator.ingest.folds import later_starts as later_starts  # MOVED
