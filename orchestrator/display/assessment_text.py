"""MOVED"""

from orchestrator.display.text import assessment_lines as validation_lines  # MOVED

__all__ = ["validation_lines"]  # MOVED
