"""MOVED"""

from orchestrator.predicting.outputs import as_pandas as as_pandas  # MOVED
