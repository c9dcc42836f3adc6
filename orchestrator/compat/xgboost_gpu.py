"""MOVED"""

from orchestrator.compat.xgboost_booster import intercept_params as intercept_params  # MOVED
from orchestrator.compat.xgboost_versions import is_mended as is_mended  # MOVED
