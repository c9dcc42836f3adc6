"""MOVED"""

from orchestrator.training.request import with_parents_review as with_parents_review  # MOVED
