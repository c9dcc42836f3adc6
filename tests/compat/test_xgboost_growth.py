import json

import numpy as np
import pytest
import xgboost

from benchmarks.campaign.cases import CHOICES, pick
from orchestrator.compat.xgboost_booster import with_no_trees
from orchestrator.compat.xgboost_growth import as_parsed
from tests.training.independent.bench import random_bench

pytestmark = pytest.mark.contract


def test_a_parameter_is_rounded_as_xgboost_rounds_it():
    random = np.random.default_rng(0)
    values = [0.0, 1.0, 0.3, 1e-5, 1e20, *np.exp(random.uniform(-30, 40, 150)).tolist()]
    matrix, read = xgboost.DMatrix(np.zeros((1, 1)), [0]), []
    for value in values:
        config = json.loads(with_no_trees({"lambda": value, "nthread": 1}, matrix).save_config())
        read.append(np.float32(config["learner"]["gradient_booster"]["tree_train_param"]["lambda"]))
    assert read == [as_parsed(value) for value in values]
    assert read != [np.float32(value) for value in values]


def complaints_about(seed):
    random = np.random.default_rng(seed)
    bench = random_bench(random)
    params = {name: pick(random, CHOICES[name]) for name in CHOICES if random.random() < 0.4}
    for name in ("subsample", "num_parallel_tree", "max_bin"):
        params.pop(name, None)
    if random.random() < 0.4:
        directions = [
            0 if words else int(random.integers(-1, 2)) for words in bench.bins.categories
        ]
        params |= {"monotone_constraints": directions} if any(directions) else {}
    if random.random() < 0.3:
        params["interaction_constraints"] = [random.permutation(6)[:3].tolist() for _ in range(2)]
    return bench.judge(bench.grow(**params), **params).complaints(), params


@pytest.mark.thorough
def test_the_installed_xgboost_grows_trees_by_the_rules_of_its_release():
    for seed in range(200):
        complaints, params = complaints_about(seed)
        assert not complaints, (seed, params)
