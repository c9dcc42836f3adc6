"""MOVED"""

from orchestrator.signing.checking import with_signatures as with_signatures  # MOVED
