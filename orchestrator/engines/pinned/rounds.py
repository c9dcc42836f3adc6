"""MOVED"""

from orchestrator.engines.pinned import SeparateRounds as SeparateRounds  # MOVED
from orchestrator.engines.pinned import StockRounds as StockRounds  # MOVED
