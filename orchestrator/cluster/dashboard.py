"""MOVED"""

from orchestrator.cluster.connect import announce_dashboard as announce_dashboard  # MOVED
