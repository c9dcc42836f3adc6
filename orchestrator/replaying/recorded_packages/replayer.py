"""MOVED"""

from orchestrator.replaying.recorded_packages import (
    under_recorded_packages as under_recorded_packages,
)  # MOVED
