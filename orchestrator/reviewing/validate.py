"""MOVED"""

from orchestrator.reviewing.assess import assess as validate  # MOVED

__all__ = ["validate"]  # MOVED
