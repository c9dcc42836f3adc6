"""MOVED"""

from orchestrator.compat.xgboost_stuck_ranks import LOOP as LOOP  # MOVED
from orchestrator.compat.xgboost_stuck_ranks import RankThread as RankThread  # MOVED
