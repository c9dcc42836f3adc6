"""MOVED"""

from orchestrator.ingest.folds import find_strata as find_strata  # MOVED
from orchestrator.ingest.folds import strata_of as strata_of  # MOVED
