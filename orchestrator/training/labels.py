"""MOVED"""

from orchestrator.training.label_rules import scoring_rule as scoring_rule  # MOVED
from orchestrator.training.label_rules import training_rule as training_rule  # MOVED
