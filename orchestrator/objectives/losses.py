"""MOVED"""

from orchestrator.objectives.classification import Logistic as Logistic  # MOVED
from orchestrator.objectives.classification import logistic_terms as logistic_terms  # MOVED
from orchestrator.objectives.regression import Squared as Squared  # MOVED
from orchestrator.objectives.regression import squared_terms as squared_terms  # MOVED
