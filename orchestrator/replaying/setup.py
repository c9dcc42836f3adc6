"""MOVED"""

from orchestrator.replaying.recorded_job import ReplayRequest as ReplayRequest  # MOVED
from orchestrator.replaying.recorded_job import checked_recipe as checked_recipe  # MOVED
from orchestrator.replaying.recorded_job import recorded_data as recorded_data  # MOVED
from orchestrator.replaying.recorded_job import store_with_rows as store_with_rows  # MOVED
