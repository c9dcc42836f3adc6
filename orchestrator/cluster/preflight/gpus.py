"""MOVED"""

from orchestrator.cluster.gpus import refuse_gpu_defects as refuse_gpu_defects  # MOVED
from orchestrator.cluster.gpus import require_gpus as require_gpus  # MOVED
from orchestrator.cluster.gpus import try_gpu as try_gpu  # MOVED
