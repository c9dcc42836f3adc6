"""MOVED"""

from orchestrator.predicting.outputs import write_predictions as write_predictions  # MOVED
