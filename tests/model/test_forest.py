from dataclasses import replace

import numpy as np
import pytest
import xgboost

from orchestrator.model import model_file
from orchestrator.model.forest import Forest
from orchestrator.records.schema import Column, Schema

pytestmark = pytest.mark.exactness

START = "00" * 32
FEATURES = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)
CLASSES = {"objective": "multi:softprob", "num_class": 3}


def grown(rounds=3, **params):
    matrix = xgboost.DMatrix(FEATURES, np.digitize(FEATURES.sum(axis=1), [-1, 1]))
    with xgboost.config_context(verbosity=0):
        return xgboost.train({"max_depth": 2, "nthread": 1} | params, matrix, rounds)


@pytest.mark.parametrize(
    "params",
    [{}, CLASSES | {"num_parallel_tree": 2}, CLASSES | {"multi_strategy": "multi_output_tree"}],
    ids=["plain", "forest", "vector leaves"],
)
def test_the_trees_that_are_read_give_xgboosts_margins(params):
    booster = grown(**params)
    forest = Forest.of(booster)
    margin = np.tile(forest.base_score, (len(FEATURES), 1))
    for tree in (tree for trees in forest.rounds for tree in trees):
        outputs = slice(tree.output, tree.output + tree.values.shape[1])
        margin[:, outputs] += tree.values[tree.route(FEATURES)]
    wanted = booster.inplace_predict(FEATURES, predict_type="margin", strict_shape=True)
    np.testing.assert_allclose(margin, wanted, atol=1e-6)


def test_digests_chain_round_by_round_and_survive_saving():
    booster = grown(**CLASSES)
    whole, chain = Forest.of(booster).digests(START), [START]
    for round in range(3):
        chain += Forest.of_round(booster, round).digests(chain[-1])
    assert chain[1:] == whole
    assert len(set(chain)) == 4
    assert Forest.of(model_file.load(booster.save_raw("ubj"))).digests(START) == whole
    assert not set(Forest.of(booster).digests("11" * 32)) & set(whole)


def test_the_origin_covers_what_features_codes_and_outputs_stand_for():
    def schema(name):
        return Schema(columns=[Column(name=name, role="feature", kind="category")])

    forest = Forest.of(grown(1))
    origins = [
        forest.origin(schema("a"), [["x", "y"]], [0, 1]),
        forest.origin(schema("b"), [["x", "y"]], [0, 1]),
        forest.origin(schema("a"), [["x", "z"]], [0, 1]),
        forest.origin(schema("a"), [["x", "y"]], [1, 0]),
        replace(forest, base_score=[0.25]).origin(schema("a"), [["x", "y"]], [0, 1]),
        replace(forest, objective="reg:gamma").origin(schema("a"), [["x", "y"]], [0, 1]),
    ]
    assert len(set(origins)) == len(origins)


def test_the_model_digest_covers_the_weights_of_dart():
    assert Forest.of(grown()).model_digest(START) == START
    forest = Forest.of(grown(booster="dart", rate_drop=1))
    assert len(forest.weights) == 3
    reweighed = replace(forest, weights=[*forest.weights[:2], 0.125])
    assert len({START, forest.model_digest(START), reweighed.model_digest(START)}) == 3
