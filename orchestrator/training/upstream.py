"""MOVED"""

from orchestrator.training.request import hash_upstream as hash_upstream  # MOVED
