"""MOVED"""

from orchestrator.compat.model_document import feature_types as feature_types  # MOVED
