import tomllib
from pathlib import Path

import pytest
import xgboost

import orchestrator
from orchestrator import InputError
from orchestrator.compat import xgboost_versions
from orchestrator.compat.xgboost_versions import NEWEST, OLDEST
from orchestrator.events import Notice
from tests.generated import table

ROOT = Path(__file__).parents[2]


def test_the_package_asks_for_the_supported_releases():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"xgboost>=3.{OLDEST[1]},<3.{NEWEST[1] + 1}" in project["dependencies"]


@pytest.mark.contract
@pytest.mark.parametrize("name", ["reg:expectileerror", "reg:squaredlog1perror"])
def test_a_pinned_objective_trains_as_in_stock_xgboost_or_its_release_is_named(name, train):
    frame = table(500)[["steps", "month", "cost"]]
    params = {"objective": name} | ({"expectile_alpha": 0.7} if "expectile" in name else {})
    rows = xgboost.DMatrix(frame[["steps", "month"]], frame["cost"])
    pinned = {"params": params, "rounds": 3, "guarantee": "pinned"}
    if name in xgboost_versions.LACKED_OBJECTIVES:
        with pytest.raises(xgboost.core.XGBoostError, match="Unknown objective"):
            xgboost.train(params, rows, 3)
        with pytest.raises(InputError, match=rf"{name} needs XGBoost 3\.\d or later"):
            train(frame, "cost", **pinned)
    else:
        ours = train(frame, "cost", **pinned).predict(frame)["prediction"]
        assert list(ours) == pytest.approx(xgboost.train(params, rows, 3).predict(rows), rel=1e-4)


@pytest.mark.contract
def test_which_objectives_xgboost_ignores_scale_pos_weight_for():
    rows = xgboost.DMatrix([[0], [0], [1], [1]], [1, 2, 1, 3])
    for name in ("reg:squarederror", "reg:gamma"):
        plain, scaled = (
            xgboost.train({"objective": name, "scale_pos_weight": scale, "verbosity": 0}, rows, 1)
            .predict(rows)
            .tolist()
            for scale in (1, 9)
        )
        assert (plain == scaled) == (name in xgboost_versions.UNSCALED_OBJECTIVES)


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
