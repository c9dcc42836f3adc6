"""What compat/startup.py assumes of XGBoost's imports and of entry points."""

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


PLUGINS = """
import sys
from importlib import metadata
from orchestrator.compat import startup

def names():
    return metadata.entry_points(group="console_scripts").names

before = names()
startup.list_plugins_once()
assert "pytest" in before and names() == before
sys.path.append(sys.argv[1])
assert names() == before | {"late"}
"""


def test_plugins_are_listed_as_before_and_again_when_the_path_changes(tmp_path):
    (package := tmp_path / "late-1.dist-info").mkdir()
    (package / "entry_points.txt").write_text("[console_scripts]\nlate = late:main\n")
    subprocess.run([sys.executable, "-c", PLUGINS, tmp_path], check=True)
