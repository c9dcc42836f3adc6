"""MOVED"""

from orchestrator.store.store import COLLECTED as COLLECTED  # MOVED
from orchestrator.store.store import matching as matching  # MOVED
