"""MOVED"""

from orchestrator.api import mlflow_logging as mlflow_model  # MOVED

__all__ = ["mlflow_model"]  # MOVED
