"""MOVED"""

from orchestrator.ingest.keys import column_hashes as column_hashes  # MOVED
from orchestrator.ingest.keys import content_hashes as content_hashes  # MOVED
