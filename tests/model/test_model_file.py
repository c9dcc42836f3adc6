import json
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost

from orchestrator.compat.model_document import stock_names, ubjson_key
from orchestrator.compat.xgboost_versions import MISREADS_NON_ASCII
from orchestrator.model import model_file
from orchestrator.records.schema import Column, Schema

pytestmark = pytest.mark.exactness


def schema(**kinds):
    return Schema(columns=[Column(name=n, role="feature", kind=k) for n, k in kinds.items()])


def trained_on_codes(codes, threads=1):
    features = np.stack([np.zeros(len(codes)), codes], axis=1)
    matrix = xgboost.DMatrix(features, codes, feature_types=["float", "c"], enable_categorical=True)
    return xgboost.train({"eta": 1, "lambda": 0, "nthread": threads}, matrix, 1)


def as_pandas(words, order):
    return pd.DataFrame({"age": 0.0, "tree": pd.Categorical(words, order)})


def as_arrow(words, order):
    codes = pa.array(map(order.index, words), pa.int32())
    return pa.table(
        {"age": np.zeros(len(words)), "tree": pa.DictionaryArray.from_arrays(codes, order)}
    )


PUNCTUATED = [" ", '"cats":{', "a\\1", "b\nc"]
NOT_ASCII = ["ash", "cèdre", "zelkova", "杉", "🌲"]
MISREAD = pytest.mark.xfail(
    MISREADS_NON_ASCII,
    reason="XGBoost before 3.4 cuts the UTF-8 bytes of pandas categories at their character counts",
    raises=(AssertionError, xgboost.core.XGBoostError),
    strict=True,
)


@pytest.mark.parametrize(
    ("words", "form"),
    [
        (PUNCTUATED, as_pandas),
        (NOT_ASCII, as_arrow),
        pytest.param(NOT_ASCII, as_pandas, marks=MISREAD),
    ],
)
def test_the_file_keeps_the_vocabulary_and_recodes_other_frames(words, form):
    codes = np.arange(len(words))
    content = model_file.finish(
        trained_on_codes(codes), schema(age="number", tree="category"), [[], words]
    )
    booster = model_file.load(content)
    assert model_file.categories_of(booster) == [[], words]
    for order in (words, words[::-1]):
        matrix = xgboost.DMatrix(form(words, order), enable_categorical=True)
        np.testing.assert_allclose(booster.predict(matrix), codes, atol=1e-6)


def test_the_file_holds_nothing_of_the_training_process():
    one, other = trained_on_codes(np.arange(2)), trained_on_codes(np.arange(2), threads=2)
    other.set_attr(worker="tcp://10.0.0.1")
    layout, categories = schema(age="number", tree="category"), [[], ["ash", "birch"]]
    assert len({model_file.finish(booster, layout, categories) for booster in (one, other)}) == 1


def test_names_lose_what_xgboost_forbids_and_stay_distinct():
    names = dict.fromkeys(["a[0]", "a(0)", "a(0]", "x<1"], "number")
    assert stock_names(schema(**names)) == ["a(0)_", "a(0)", "a(0)__", "x_lt_1"]


def with_leaves(booster, bits):
    """The booster with other bits in its first leaves, which JSON could not have brought in."""
    document = json.loads(booster.save_raw("json"))
    (tree,) = document["learner"]["gradient_booster"]["model"]["trees"]
    leaves = np.flatnonzero(np.array(tree["left_children"]) < 0)[: len(bits)].tolist()
    assert len(leaves) == len(bits)
    for at, leaf in enumerate(leaves):
        tree["split_conditions"][leaf] = 12345.0 + at
    content = model_file.to_bytes(model_file.load(json.dumps(document).encode()))
    for at, own in enumerate(bits):
        marker = struct.pack(">f", 12345.0 + at)
        assert content.count(marker) == 1
        content = content.replace(marker, struct.pack(">I", own))
    return model_file.load(content)


@pytest.mark.parametrize("words", [[], list("abcdefgh")])
@pytest.mark.parametrize("nan", [0x7FC00000, 0xFFC00000], ids=["ARM64", "x86-64"])
def test_the_file_is_that_of_the_first_release_which_went_through_json(words, nan):
    layout = schema(age="number", tree="category" if words else "number")
    edges = [0x80000000, 0x00000001, 0x007FFFFF, 0x7F7FFFFF, 0xFF800000, nan]
    trained = with_leaves(trained_on_codes(np.arange(8)), edges)
    assert struct.pack(">I", nan) in model_file.to_bytes(trained)
    through_json = model_file.load(bytes(trained.save_raw("json")))
    content = model_file.finish(trained, layout, [[], words])
    assert content == model_file.finish(through_json, layout, [[], words])
    assert model_file.categories_of(model_file.load(content)) == [[], words]


def test_numbers_that_spell_a_signed_nan_between_them_need_no_trip_through_json(monkeypatch):
    layout = schema(age="number", tree="number")
    trained = with_leaves(trained_on_codes(np.arange(8)), [0x3E4EFFC0, 0])
    assert b"\xff\xc0\x00\x00" in model_file.to_bytes(trained)
    through_json = model_file.load(bytes(trained.save_raw("json")))
    monkeypatch.delattr(model_file, "load")
    content = model_file.finish(trained, layout, [[], []])
    assert content == model_file.finish(through_json, layout, [[], []])


def test_categories_may_be_spelled_like_the_members_around_them():
    words = sorted(ubjson_key(name).decode() for name in ("cats", "gbtree_model_param"))
    layout = schema(age="number", tree="category")
    content = model_file.finish(trained_on_codes(np.arange(2)), layout, [[], words])
    assert model_file.categories_of(model_file.load(content)) == [[], words]


def test_the_file_is_as_xgboost_would_save_it_whatever_the_features_are_called():
    names = (ubjson_key(name).decode() for name in ("cats", "gbtree_model_param"))
    layout = schema(**dict(zip(names, ["number", "category"], strict=True)))
    content = model_file.finish(trained_on_codes(np.arange(2)), layout, [[], ["ash", "birch"]])
    assert model_file.categories_of(model_file.load(content)) == [[], ["ash", "birch"]]
    assert model_file.to_bytes(model_file.load(content)) == content
