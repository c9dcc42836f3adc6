import copy
import json
import pickle

import numpy as np
import pytest
import xgboost

from orchestrator import InputError
from orchestrator.compat.xgboost_stand_in import StandInBooster
from orchestrator.compat.xgboost_versions import LACKED_OBJECTIVES
from orchestrator.exact.links import start_margins
from orchestrator.model import boosters, model_file
from orchestrator.model.forest import Forest

pytestmark = pytest.mark.contract

X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
EXPECTILES = {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.9]}
LOG1P = {"objective": "reg:squaredlog1perror"}
KINDS = {
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]}, [-1.1, 3e7]),
    "absolute": ({"objective": "reg:absoluteerror"}, [0.1]),
    "expectiles": (EXPECTILES, [-0.3, 0.1, 90.7]),
    "log1p": (LOG1P, [2.2]),
}


def grown(params, base_score):
    """Return a booster after two rounds of gradients of 1 and -1, its rows, and its start."""
    start, matrix = boosters.start_margin(params, base_score), xgboost.DMatrix(X)
    own = {"base_score": base_score, "eta": 0.25, "lambda": 0, "max_depth": 1}
    settings = boosters.engine_params(params | own, 1, "cpu")
    booster = boosters.to_grow(settings, start, matrix)
    gradient = np.tile(np.sign(X[:, :1] - np.sort(X[:, 0])[100] + 1e-6), len(start))
    for round in range(2):
        booster = boosters.to_grow_on(booster, settings, start)
        boosters.margins(booster, matrix)
        booster.boost(matrix, round, grad=gradient, hess=np.ones_like(gradient))
        booster = model_file.load(model_file.to_bytes(booster))
    return booster, matrix, start


@pytest.mark.parametrize("kind", KINDS)
def test_leaves_follow_from_our_gradients_and_the_file_names_the_objective(kind):
    params, base_score = KINDS[kind]
    booster, matrix, start = grown(params, base_score)
    forest = Forest.of(booster)
    assert forest.objective == params["objective"]
    assert forest.base_score == np.float32(base_score).tolist()
    step = np.float32(0.25) * np.where(X[:, :1] < np.sort(X[:, 0])[100], 1, -1).astype(np.float32)
    np.testing.assert_array_equal(
        boosters.margins(booster, matrix), np.float32(start) + step + step
    )


@pytest.mark.parametrize("params", [EXPECTILES, LOG1P], ids=["expectiles", "log1p"])
def test_it_predicts_and_saves_what_stock_xgboost_does(params, tmp_path):
    if params["objective"] in LACKED_OBJECTIVES:
        pytest.skip("the installed XGBoost lacks the objective")
    matrix = xgboost.DMatrix(X, np.exp(X[:, 0] + X[:, 1]))
    stock, ours = xgboost.train(params | {"nthread": 1}, matrix, 3), StandInBooster()
    ours.load_model(stock.save_raw())
    base_score = Forest.of(stock).base_score
    assert start_margins(params["objective"], base_score) == pytest.approx(
        boosters.start_margin(params, base_score), rel=2**-21
    )
    for options in ({}, {"output_margin": True}, {"strict_shape": True}, {"pred_leaf": True}):
        wanted = stock.predict(matrix, **options)
        np.testing.assert_allclose(ours.predict(matrix, **options), wanted, 1e-6, 1e-6, strict=True)
    np.testing.assert_allclose(ours.inplace_predict(X), stock.inplace_predict(X), 1e-6, 1e-6)
    assert ours.save_raw() == stock.save_raw()
    ours.save_model(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text()) == json.loads(stock.save_raw("json"))


def test_copies_keep_the_objective_and_xgboost_is_not_left_to_train_or_evaluate():
    booster, matrix, _ = grown(*KINDS["log1p"])
    if not isinstance(booster, StandInBooster):
        pytest.skip("the installed XGBoost has the objective")
    wanted = np.expm1(booster.predict(matrix, output_margin=True).astype(float))
    for other in (
        booster[:2],
        booster.copy(),
        copy.copy(booster),
        pickle.loads(pickle.dumps(booster)),
    ):
        np.testing.assert_allclose(other.predict(matrix), wanted, rtol=1e-6)
        assert other.save_raw() == booster.save_raw()
    for work in (lambda: booster.update(matrix, 2), lambda: booster.eval(matrix)):
        with pytest.raises(InputError, match=r"squaredlog1perror needs XGBoost 3\.5 or later"):
            work()
