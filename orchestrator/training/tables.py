"""MOVED"""

from orchestrator.training.reading import Tables as Tables  # MOVED
from orchestrator.training.reading import workspace as workspace  # MOVED
