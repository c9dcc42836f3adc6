"""MOVED"""

from orchestrator.compat.dask_scheduler import runs_plain_job as runs_plain_job  # MOVED
