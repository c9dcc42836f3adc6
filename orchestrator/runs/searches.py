"""MOVED"""

from orchestrator.runs.bundle import UnverifiedSearch as UnverifiedSearch  # MOVED
