"""MOVED"""

from orchestrator.compat.model_checks import read_model_file as read_model_file  # MOVED
