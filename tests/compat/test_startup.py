"""What compat/startup.py assumes of XGBoost's imports."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.contract

HIDDEN = """
import sys
from orchestrator.compat import startup

startup.hide_sklearn()
import xgboost.dask

assert not any(name.startswith("sklearn.") for name in sys.modules)
assert xgboost.train({}, xgboost.DMatrix([[0], [1]], [0, 1]), 1).num_boosted_rounds() == 1
startup.reveal_sklearn()
import sklearn.base
"""


def test_xgboost_imports_and_trains_while_scikit_learn_looks_absent():
    done = subprocess.run([sys.executable, "-c", HIDDEN], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
