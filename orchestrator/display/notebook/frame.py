"""MOVED"""

from orchestrator.display.notebook_frame import framed as framed  # MOVED

__all__ = ["framed"]  # MOVED
