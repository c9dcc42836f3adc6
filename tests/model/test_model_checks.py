"""Models that stock XGBoost writes pass the checks, and what would crash it does not."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost

from orchestrator import Regressor
from orchestrator.compat.model_document import document_of, from_ubjson, model_of, to_ubjson
from orchestrator.compat.xgboost_versions import MISREADS_NON_ASCII, SLICES_DROP_CATEGORIES
from orchestrator.model import model_checks, model_file
from orchestrator.model.external import ExternalModel
from orchestrator.model.model_checks import MAX_DEPTH, UnsoundModel

pytestmark = pytest.mark.contract

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(400, 3)), columns=["a", "C:\\users", "größe"])
Y = X["a"] * X["größe"] + RANDOM.normal(size=400)


def stock(rows=X, **params):
    matrix = xgboost.DMatrix(rows, Y, enable_categorical=True, nthread=1)
    return xgboost.train({"nthread": 1, "max_depth": 5} | params, matrix, 3)


def loaded(content):
    estimator = Regressor()
    estimator.load_model(content)
    return estimator


@pytest.mark.parametrize("form", ["ubj", "json"])
def test_a_pruned_model_predicts_as_in_stock_xgboost(form):
    rows = X[["a", "größe"]]
    booster = stock(rows, tree_method="exact", gamma=4)
    assert model_checks.checked(bytes(booster.save_raw(form)), "").nodes.is_deleted.any()
    assert np.array_equal(
        loaded(booster.save_raw(form)).predict(rows), booster.inplace_predict(rows)
    )


def test_a_pruned_model_with_categories_predicts_as_in_stock_xgboost():
    rows = X[["a"]].assign(size=pd.Categorical(RANDOM.choice([30, 5, 100, -2], 400)))
    matrix = xgboost.DMatrix(rows, Y, enable_categorical=True)
    pruning = {"process_type": "update", "updater": "prune", "gamma": 3, "verbosity": 0}
    with xgboost.config_context(verbosity=0):
        booster = xgboost.train(pruning, matrix, 3, xgb_model=stock(rows))
    nodes = model_checks.checked(bytes(booster.save_raw()), "").nodes
    assert (nodes["split_type"].astype(bool) & ~nodes.is_split).any()
    assert np.array_equal(loaded(booster.save_raw()).predict(rows), booster.inplace_predict(rows))


def test_a_file_in_the_form_of_xgboost_1_predicts_the_same():
    rows = X[["a"]]
    booster = stock(rows)
    document = json.loads(booster.save_raw("json")) | {"version": [1, 2, 0]}
    shape, model = document["learner"]["learner_model_param"], model_of(document)
    shape["base_score"] = shape["base_score"].strip("[]")
    del shape["num_target"], shape["boost_from_average"], model["cats"], model["iteration_indptr"]
    for tree in model["trees"]:
        for name in [name for name in tree if name.startswith(("categories", "split_type"))]:
            del tree[name]
        tree["default_left"] = list(map(bool, tree["default_left"]))
        tree["tree_param"]["size_leaf_vector"] = "0"
    found = loaded(json.dumps(document).encode()).predict(rows)
    assert np.array_equal(found, booster.inplace_predict(rows))


def chain(depth):
    """Return a model whose one tree has a leaf and a split at each level."""
    document = from_ubjson(bytes(stock()[:1].save_raw()))
    tree, numbers = model_of(document)["trees"][0], np.arange(2 * depth + 1)
    for name, value in tree.items():
        if isinstance(value, np.ndarray) and value.size:
            tree[name] = np.zeros(numbers.size, value.dtype)
    tree["left_children"][:] = np.where((numbers % 2 == 0) & (numbers < 2 * depth), numbers + 1, -1)
    tree["right_children"][:] = np.where(tree["left_children"] < 0, -1, numbers + 2)
    tree["parents"][:] = np.where(numbers == 0, 2**31 - 1, (numbers - 1) // 2 * 2)
    tree["tree_param"]["num_nodes"] = str(numbers.size)
    return to_ubjson(document)


def test_a_tree_may_be_as_deep_as_the_limit_and_no_deeper():
    assert loaded(chain(MAX_DEPTH)).predict(X).shape == (400,)
    with pytest.raises(UnsoundModel, match="over 8,192 levels deep"):
        model_checks.checked(chain(MAX_DEPTH + 1), "The model")


@pytest.mark.parametrize("split", [0, 1, -1])
@pytest.mark.parametrize("fault", ["exchanged", "repeated", "negative", "unknown"])
def test_a_set_with_a_wrong_code_is_refused_and_named(fault, split):
    codes = np.arange(400) % 60
    booster = stock(pd.DataFrame({"size": pd.Categorical(codes)}), max_depth=2, max_cat_to_onehot=4)
    document = json.loads(booster.save_raw("json"))
    model_checks.checked(json.dumps(document).encode(), "The model")
    tree = model_of(document)["trees"][-1]
    node, first, size = (tree[f"categories_{n}"][split] for n in ("nodes", "segments", "sizes"))
    members, last = tree["categories"], first + size - 1
    assert size > 1
    changes = {
        "exchanged": {first: members[first + 1], first + 1: members[first]},
        "repeated": {last: members[last - 1]},
        "negative": {first: -1},
        "unknown": {last: 60},
    }
    for at, code in changes[fault].items():
        members[at] = code
    with pytest.raises(UnsoundModel, match=f"node {node} of tree 2 has codes that are not its"):
        model_checks.checked(json.dumps(document).encode(), "The model")


def test_a_key_that_json_repeats_is_refused():
    text = bytes(stock(X[["a"]]).save_raw("json")).replace(b'"id":0', b'"id":0,"\\u0069d":0')
    with pytest.raises(UnsoundModel, match="a key is repeated"):
        model_checks.checked(text, "The model")


def test_a_slice_keeps_its_categories():
    booster = stock(X[["a"]].assign(size=pd.Categorical(RANDOM.choice(["s", "m"], 400))))
    assert booster[:2].get_categories().empty() == SLICES_DROP_CATEGORIES
    assert model_file.categories_of(model_file.first_rounds(booster, 2)) == [[], ["m", "s"]]


@pytest.mark.parametrize("words", [["Bern", "café"], ["Genève", "Ins", "Zug"]])
def test_categories_that_xgboost_has_garbled_are_refused(words):
    rows = X[["a"]].assign(town=pd.Categorical(RANDOM.choice(words, 400)))
    booster = stock(rows)
    if MISREADS_NON_ASCII:
        with pytest.raises(ValueError, match="garbles the categories of a pandas frame"):
            loaded(booster.save_raw())
    else:
        found = loaded(booster.save_raw()).predict(rows)
        assert np.array_equal(found, booster.inplace_predict(rows))


@pytest.mark.parametrize("form", ["ubj", "json"])
def test_unsigned_categories_keep_their_values(form):
    rows = X[["a"]].assign(zip=pd.Categorical(RANDOM.choice([7, 40_000, 60_000], 400)))
    booster = stock(rows)
    content = bytes(booster.save_raw(form))
    document = document_of(content)
    column = model_of(document)["cats"]["enc"][1]
    column["type"] = 12  # as XGBoost 3.4 stores uint16
    if form == "ubj":
        column["values"] = column["values"].astype(np.int16)
    content = to_ubjson(document) if form == "ubj" else json.dumps(document).encode()
    assert np.array_equal(loaded(content).predict(rows), booster.inplace_predict(rows))


def test_a_model_that_loads_and_cannot_predict_is_bad_input():
    document = from_ubjson(bytes(stock(base_score=5).save_raw()))
    document["learner"]["objective"]["name"] = "binary:logistic"
    with pytest.raises(UnsoundModel, match="is no sound model"):
        ExternalModel.of(to_ubjson(document), "The model")


def test_a_category_that_would_be_read_as_missing_is_refused():
    booster = stock(X[["a"]].assign(town=pd.Categorical(RANDOM.choice(["", "Zug"], 400))))
    with pytest.raises(ValueError, match="the empty text as a category"):
        loaded(booster.save_raw())
