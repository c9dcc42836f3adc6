"""MOVED"""

from orchestrator.runs.invocation import this_environment as this_environment  # MOVED
