"""MOVED"""

from orchestrator.runs.replacing import replace_files as replace_files  # MOVED
