"""MOVED"""

from orchestrator.model.boosters import RunningMargins as RunningMargins  # MOVED
from orchestrator.model.boosters import offsets as offsets  # MOVED
