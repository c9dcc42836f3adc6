"""MOVED"""

from orchestrator.training.source_hash import SourceHash as SourceHash  # MOVED
