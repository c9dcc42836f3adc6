"""MOVED"""

from orchestrator.api.recorded import Recorded as Recorded  # MOVED
from orchestrator.api.recorded import names_a_run as names_a_run  # MOVED
from orchestrator.api.recorded import open_recorded as open_recorded  # MOVED
from orchestrator.api.recorded import open_search as open_search  # MOVED
