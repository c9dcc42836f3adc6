"""MOVED"""

from orchestrator.cluster.worker_checks import check_workers as check_workers  # MOVED
from orchestrator.cluster.worker_checks import inspect_workers as inspect_workers  # MOVED
from orchestrator.cluster.worker_checks import this_machine as this_machine  # MOVED
