"""MOVED"""

from orchestrator.runs.saving import files_of as files_of  # MOVED
from orchestrator.runs.saving import refuse_inputs as refuse_inputs  # MOVED
