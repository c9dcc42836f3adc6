"""MOVED"""

from orchestrator.runs import replacing as replacing  # MOVED
