"""MOVED"""

from orchestrator.runs.output_folder import check_ours as check_ours  # MOVED
from orchestrator.runs.output_folder import check_out as check_out  # MOVED
