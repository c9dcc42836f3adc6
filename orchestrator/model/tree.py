"""MOVED"""

from orchestrator.model.forest import Tree as Tree  # MOVED
from orchestrator.model.forest import cover_tolerance as cover_tolerance  # MOVED
