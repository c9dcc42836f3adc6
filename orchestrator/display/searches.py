"""MOVED"""

from orchestrator.display.plots import trial_charts as scatters  # MOVED
from orchestrator.display.plots import trials as section  # MOVED

__all__ = ["scatters", "section"]  # MOVED
