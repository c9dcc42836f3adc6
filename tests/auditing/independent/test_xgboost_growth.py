import json

import numpy as np
import pytest
import xgboost

from benchmarks.campaign.cases import CHOICES, pick
from orchestrator.auditing.independent.xgboost_growth import as_parsed
from orchestrator.compat.xgboost_booster import with_no_trees
from orchestrator.compat.xgboost_versions import INSTALLED
from tests.auditing.independent.bench import random_bench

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


def complaints_about(seed, outputs):
    random = np.random.default_rng(seed)
    # Vector leaves take categories from 3.3, and constraints from 3.4.
    bench = random_bench(random, outputs=outputs, categories=outputs == 1 or INSTALLED >= (3, 3))
    constrained = outputs == 1 or INSTALLED >= (3, 4)
    params = {name: pick(random, CHOICES[name]) for name in CHOICES if random.random() < 0.4}
    for name in ("subsample", "num_parallel_tree", "max_bin"):
        params.pop(name, None)
    if random.random() < 0.4 and constrained:
        directions = [
            0 if words else int(random.integers(-1, 2)) for words in bench.bins.categories
        ]
        params |= {"monotone_constraints": directions} if any(directions) else {}
    if random.random() < 0.3 and constrained:
        params["interaction_constraints"] = [random.permutation(6)[:3].tolist() for _ in range(2)]
    return bench.judge(bench.grow(**params), **params).complaints(), params


@pytest.mark.thorough
@pytest.mark.parametrize(("outputs", "trees"), [(1, 200), (3, 60)])
def test_the_installed_xgboost_grows_trees_by_the_rules_of_its_release(outputs, trees):
    for seed in range(trees):
        complaints, params = complaints_about(seed, outputs)
        assert not complaints, (seed, params)
