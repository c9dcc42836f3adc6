import numpy as np
import pytest
import xgboost

from orchestrator.compat.xgboost_gpu import intercept_params
from orchestrator.compat.xgboost_versions import INSTALLED
from orchestrator.model import model_file

pytestmark = pytest.mark.contract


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
