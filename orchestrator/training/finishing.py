"""MOVED"""

from orchestrator.training.recording import finish_model as finish_model  # MOVED
from orchestrator.training.recording import with_holdouts as with_holdouts  # MOVED
from orchestrator.training.scoring import scoring_of as scoring_of  # MOVED
