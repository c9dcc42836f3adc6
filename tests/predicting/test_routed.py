import pytest
import xgboost

from orchestrator.predicting import routed
from tests.generated import FEATURES, table
from tests.marks import thorough

KINDS = {
    "binary": ("yes", {"objective": "binary:logistic"}, {}),
    "classes": ("kind", {"objective": "multi:softprob"}, {}),
    "exposure": ("count", {"objective": "count:poisson"}, {"exposure": "years"}),
    "quantiles": ("value", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, {}),
    "forest": ("value", {"num_parallel_tree": 2, "subsample": 0.7, "gamma": 5}, {}),
    "vectors": (
        ["value", "cost"],
        {"objective": "reg:squarederror", "multi_strategy": "multi_output_tree"},
        {},
    ),
}


@pytest.mark.parametrize("kind", thorough(KINDS, but=["binary"]))
def test_routed_rows_get_xgboosts_bytes(kind, train, monkeypatch):
    label, params, more = KINDS[kind]
    if kind == "vectors" and xgboost.__version__ < "3.4":
        pytest.skip("this XGBoost has no categories in trees with vector leaves")
    run = train(table(2_000), label, features=FEATURES, params=params, rounds=7, **more)
    rows = table(20_000, seed=1).replace({"shop": {"shop 3": "a new shop"}})
    asked = [{}, {"output": "margin"}, {"iteration_range": (2, 6)}]
    theirs = [run.predict(rows, **options) for options in asked]
    calls, route = [], routed.routed
    monkeypatch.setattr(routed, "routed", lambda *given: calls.append(1) or route(*given))
    monkeypatch.setattr(routed, "_LEAST_ROWS", 1)
    monkeypatch.setattr(routed, "_LEAST_LEAVES", 1)
    for options, expected in zip(asked, theirs, strict=True):
        assert run.predict(rows, **options).equals(expected)
    assert len(calls) == len(asked)
