"""MOVED"""

from orchestrator.predicting.predictor import RawColumns as RawColumns  # MOVED
