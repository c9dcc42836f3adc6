"""MOVED"""

from orchestrator.replaying.replay import Replayer as Replayer  # MOVED
from orchestrator.replaying.replay import replay_here as replay_here  # MOVED
