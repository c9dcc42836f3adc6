import numpy as np
import pytest

from orchestrator.exact import functions
from orchestrator.exact.links import link_of, predict_from, start_margins
from orchestrator.model import boosters
from orchestrator.records.objectives import OBJECTIVES
from tests.objectives.at_margins import objective_at

LEVELS = [0.1, 0.5, 0.9]
OWN = {
    "softmax": {"num_class": 3},
    "sorted": {"quantile_alpha": LEVELS},
    "increments": {"expectile_alpha": LEVELS},
}


def params_of(objective):
    return {"objective": objective} | OWN.get(OBJECTIVES[objective].link, {})


def margins_for(objective):
    outputs = 3 if OBJECTIVES[objective].link in OWN else 1
    return np.random.default_rng(0).standard_cauchy((20_000, outputs)).astype(np.float32)


def mean_of(objective, margin):
    return objective_at(margin, np.zeros(len(margin), np.float32), params_of(objective)).mean


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", "multi:softmax"])
def test_the_fused_kernels_have_the_bits_of_the_link(objective):
    margin = margins_for(objective)
    wide, mean = margin.astype(np.float64).squeeze(), mean_of(objective, margin)
    np.testing.assert_array_equal(link_of(objective).inverse(wide), mean)
    np.testing.assert_array_equal(link_of(objective).inverse(wide, functions.exp), mean)


@pytest.mark.parametrize("objective", ["reg:squaredlog1perror", "reg:expectileerror"])
def test_the_exact_forms_differ_from_the_link_only_by_rounding(objective):
    margin = margins_for(objective).clip(-50, 50)
    predicted = predict_from(objective, margin).squeeze()
    np.testing.assert_allclose(predicted, mean_of(objective, margin), rtol=1e-6, atol=1e-5)


@pytest.mark.contract
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_start_margins_are_xgboosts(objective):
    base_score = [0.2, 0.3, 0.5] if OBJECTIVES[objective].link in OWN else [0.3]
    assert start_margins(objective, base_score) == pytest.approx(
        boosters.start_margin(params_of(objective), base_score), rel=2**-21
    )
