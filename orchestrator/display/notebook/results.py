"""MOVED"""

from orchestrator.display.notebook_views import run_view as run_view  # MOVED

__all__ = ["run_view"]  # MOVED
