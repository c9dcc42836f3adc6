import tomllib
from pathlib import Path

import pytest
import xgboost

import orchestrator
from orchestrator.compat.xgboost_versions import NEWEST, OLDEST
from orchestrator.events import Notice
from tests.generated import table

ROOT = Path(__file__).parents[2]


def test_the_package_asks_for_the_supported_releases():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"xgboost>=3.{OLDEST[1]},<3.{NEWEST[1] + 1}" in project["dependencies"]


def test_a_later_release_is_named_before_any_work(train, events, monkeypatch):
    class Heard(Exception):
        pass

    def stop(event):
        events.append(event)
        raise Heard

    run = train(table(100), "value", features=["x"], rounds=1)
    monkeypatch.setattr(xgboost, "__version__", "3.99.0")
    for work in (
        lambda: train(table(100), "value", progress=stop),
        lambda: run.predict(table(100), progress=stop),
        lambda: orchestrator.verify(run, progress=stop),
    ):
        with pytest.raises(Heard):
            work()
        assert isinstance(events[-1], Notice)
        assert events[-1].text.startswith("XGBoost 3.99.0 is not supported")
