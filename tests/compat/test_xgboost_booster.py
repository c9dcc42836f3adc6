"""What compat/xgboost_booster.py assumes of a Booster."""

from pathlib import Path

import numpy as np
import pytest
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.compat import xgboost_booster
from orchestrator.compat.xgboost_booster import intercept_params
from orchestrator.compat.xgboost_versions import CACHES_OFFSET_MARGINS, INSTALLED
from orchestrator.model import model_file

pytestmark = pytest.mark.contract

SHARES = {"subsample": 0.5, "colsample_bytree": 0.5, "colsample_bylevel": 1, "colsample_bynode": 1}
PARAMS = {"tree_method": "hist", "nthread": 1, "max_depth": 3, "base_score": 0.5, **SHARES}
PARAMS |= {"seed": 5, "seed_per_iteration": True, "eta": 0}  # every round sees the same gradients


@pytest.fixture
def rows():
    features = np.random.default_rng(0).normal(size=(500, 8))
    return DMatrix(features, features.sum(axis=1))


def last_tree(booster):
    return booster.get_dump(with_stats=True)[-1]


def grown(rows, rounds):
    booster = Booster(PARAMS, [rows])
    for round in rounds:
        xgboost_booster.reseed_column_sampler(booster, PARAMS)
        booster.update(rows, round)
    return booster


def test_a_new_booster_predicts_its_intercept_once_it_has_predicted_as_if_for_training(rows):
    booster = xgboost_booster.with_no_trees(PARAMS, rows)
    assert set(booster.predict(rows, output_margin=True)) == {0.5}


def test_changing_the_tree_method_and_back_makes_a_rounds_draws_depend_on_its_number_alone(rows):
    whole, resumed = grown(rows, range(4)), grown(rows, range(3)).copy()
    resumed.set_param(PARAMS)
    resumed.save_config()
    xgboost_booster.reseed_column_sampler(resumed, PARAMS)
    resumed.update(rows, 3)
    assert last_tree(resumed) == last_tree(whole)
    assert len(set(whole.get_dump())) == 4


def test_a_renewed_updater_has_the_settings_of_the_old_one(rows):
    params = PARAMS | {"max_cached_hist_node": 7}
    booster = xgboost.train(params, rows, 2)
    before = booster.save_config()
    assert '"max_cached_hist_node":"7"' in before
    xgboost_booster.renew_updater(booster, params)
    assert booster.save_config() == before


@pytest.mark.skipif(CACHES_OFFSET_MARGINS, reason="only XGBoost 3.5 grows a booster for each round")
def test_a_round_is_seeded_with_127_times_the_seed_plus_its_number(rows):
    seed = xgboost_booster.SEED_STRIDE * PARAMS["seed"] + 3
    alone = xgboost_booster.with_no_trees(
        PARAMS | {"seed": seed, "seed_per_iteration": False}, rows
    )
    alone.update(rows, 3)
    assert last_tree(alone) == last_tree(grown(rows, range(4)))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_config_names_the_device_that_is_really_used(rows):
    assert xgboost_booster.device_of(grown(rows, [0])) == "cpu"
    absent = xgboost.train({"device": "cuda"}, rows, 1)
    has_gpu = xgboost.build_info()["USE_CUDA"] and Path("/dev/nvidiactl").exists()
    assert xgboost_booster.device_of(absent) == ("cuda" if has_gpu else "cpu")


def test_train_grows_and_evaluates_through_the_boosters_update_and_eval_set(rows):
    calls = []

    class StandIn(xgboost.callback.TrainingCallback):
        def before_training(self, model):
            self.model = model
            xgboost_booster.intercept_rounds(model, self)
            return model

        def update(self, rows, iteration, fobj):
            calls.append(("update", iteration))
            Booster.update(self.model, rows, iteration)

        def eval_set(self, sets, iteration, *others):
            calls.append(("eval_set", iteration))
            return Booster.eval_set(self.model, sets, iteration, *others)

        def after_training(self, model):
            xgboost_booster.intercept_rounds(model, None)
            return model

    options = {"evals": [(rows, "train")], "callbacks": [StandIn()], "verbose_eval": False}
    assert "update" not in vars(xgboost.train(PARAMS, rows, 2, **options))
    assert calls == [("update", 0), ("eval_set", 0), ("update", 1), ("eval_set", 1)]


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary:logistic"},
        {"objective": "count:poisson", "base_score": 0.3},
        {"objective": "multi:softprob", "num_class": 2},
    ],
)
def test_a_resumed_model_is_given_its_intercept_and_keeps_its_bytes(params):
    x = np.random.default_rng(0).normal(size=(300, 2))
    rows, params = xgboost.DMatrix(x, x[:, 0] > 0.7, nthread=1), params | {"nthread": 1}

    def resumed(**changes):
        half = model_file.load(model_file.to_bytes(xgboost.train(params, rows, 2)))
        given = intercept_params(half)
        assert ("base_score" in given) == (INSTALLED >= (3, 5))
        return xgboost.train(params | given | changes, rows, 2, xgb_model=half)

    whole = xgboost.train(params, rows, 4)
    assert model_file.to_bytes(resumed()) == model_file.to_bytes(whole)
    if INSTALLED >= (3, 5) and "num_class" not in params:  # so the margin is derived anew
        assert resumed(base_score=0.9)[2:].get_dump() != whole[2:].get_dump()
