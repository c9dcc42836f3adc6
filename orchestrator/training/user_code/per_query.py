"""MOVED"""

from orchestrator.training.user_functions import per_query as per_query  # MOVED
from orchestrator.training.user_functions import unmarked as unmarked  # MOVED
