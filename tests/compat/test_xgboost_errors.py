"""Real errors of the installed XGBoost, and whom they blame."""

import numpy as np
import pytest
import xgboost
from xgboost.core import XGBoostError

from orchestrator.compat.xgboost_errors import explained
from orchestrator.errors import InputError, InternalError
from tests.engines.faults import injected
from tests.generated import table

pytestmark = pytest.mark.contract


def error_of(params, label=(0, 1, 2)):
    with pytest.raises(XGBoostError) as caught:
        xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(np.eye(3), label, qid=[0] * 3), 1)
    return explained(caught.value)


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": -1},
        {"objective": "reg:gamma"},
        {"objective": "rank:map"},
        {"objective": "binary:logistic", "base_score": 0.5},
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"}
        | {"tree_method": "approx"},
    ],
    ids=str,
)
def test_a_refused_setting_or_label_is_bad_input(params):
    assert type(error_of(params)) is InputError


def predict_with_missing_trees(booster, grow, matrix, *_, **__):
    booster.predict(matrix, iteration_range=(0, 99), training=True)


@pytest.mark.parametrize(("guarantee", "method"), [("portable", "boost"), ("pinned", "update")])
def test_a_failed_check_of_xgboosts_own_state_is_not(guarantee, method, client, train):
    with (
        injected(client, method, predict_with_missing_trees),
        pytest.raises(InternalError) as caught,
    ):
        train(table(300), "value", features=["x"], guarantee=guarantee)
    assert f"A check inside XGBoost {xgboost.__version__} failed" in str(caught.value)
    assert caught.value.exit_code == 4
