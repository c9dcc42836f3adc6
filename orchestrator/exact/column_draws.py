"""MOVED"""

from orchestrator.exact.hashing import keyed_columns as keyed_columns  # MOVED
