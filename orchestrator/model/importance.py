"""MOVED"""

from orchestrator.model.boosters import gain_shares as gain_shares  # MOVED
