"""MOVED"""

from orchestrator.results.data import Exported as Exported  # MOVED
from orchestrator.results.data import ExportedOnnx as ExportedOnnx  # MOVED

__all__ = ["Exported", "ExportedOnnx"]  # MOVED
