"""MOVED"""

from orchestrator.model.model_file import bare as bare  # MOVED
from orchestrator.model.model_file import joined as joined  # MOVED
