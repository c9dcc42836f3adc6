"""Editing model files: adding categories, and rewriting a newer file for an older XGBoost.

XGBoost reads what its earlier releases wrote, but not the reverse: it fails on newer categories and
objectives, and silently drops DART's weights. The trees themselves have not changed.
"""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.compat.model_document import (
    Document,
    document_of,
    from_ubjson,
    is_text,
    model_of,
    to_ubjson,
    ubjson_key,
    writer_of,
)
from orchestrator.compat.xgboost_versions import INSTALLED, NEWEST, PLAIN_OBJECTIVE
from orchestrator.errors import InputError, InternalError

_DROPPED_SETTINGS = {
    "reg_loss_param": {"scale_pos_weight": "1"},
    "poisson_regression_param": {"max_delta_step": "0.7"},
}
"""3.5 leaves these out of some objectives. Older ones need them, though no prediction does."""
PLAIN_OBJECTIVE_SECTION = {"name": PLAIN_OBJECTIVE} | _DROPPED_SETTINGS
_INTEGERS = [pa.type_for_alias(f"{sign}{size}") for size in (1, 2, 4, 8) for sign in "iu"]
_FIRST = 9
"""A model file numbers the types of integer categories from here on."""


def with_objective(content: bytes, objective: dict[str, Any], base_score: str) -> bytes:
    """Put another objective and `base_score` into a model that XGBoost has just written.

    They are the learner's last two members, so the trees need not be parsed.
    """
    as_text = is_text(content)
    start, stop = (
        content.rindex(f'"{name}"'.encode() if as_text else ubjson_key(name))
        for name in ("learner_model_param", "version")
    )
    stop -= 1 if as_text else 0  # the comma
    members = document_of(b"{" + content[start:stop])
    members["learner_model_param"]["base_score"], members["objective"] = base_score, objective
    written = json.dumps(members).encode() if as_text else to_ubjson(members)
    return content[:start] + written[1:] + content[stop:]


def readable(content: bytes) -> bytes:
    """Return the model in a form that the installed XGBoost reads truly, or raise ValueError."""
    writer = (writer_of(content) or INSTALLED)[:2]
    if writer <= INSTALLED:
        return content
    if writer > NEWEST:
        raise ValueError("its format is not known")
    document = from_ubjson(content)
    learner = document["learner"]
    learner["objective"] = _DROPPED_SETTINGS | learner["objective"]
    stored = model_of(document).get("cats")
    if stored:
        _sign_categories(stored)
    learner["gradient_booster"] = _with_dart_weights(learner["gradient_booster"])
    return to_ubjson(document)


def refuse_lossy_saves(booster: Booster, content: bytes) -> None:
    """Keep XGBoost 3.2 from saving vector leaves below categorical splits, which it would drop.

    It cannot grow such trees, but it loads those of a later release, and predicts rightly.
    """

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            f"XGBoost {xgboost.__version__} can predict with vector leaves and categories, but it "
            "cannot save or change such a model. Install XGBoost 3.3 or later."
        )

    if INSTALLED < (3, 3) and b"leaf_weights" in content:
        trees = model_of(document_of(content))["trees"]
        if any("leaf_weights" in tree and len(tree["categories"]) for tree in trees):
            vars(booster).update(dict.fromkeys(("save_raw", "save_model", "__getstate__"), refuse))


def _sign_categories(stored: dict[str, Any]) -> None:
    """Store the bytes of each category as signed numbers, and sort by them, as before 3.5."""
    stored["sorted_idx"] = np.array(stored["sorted_idx"], np.int32)
    for column, start in zip(stored["enc"], stored["feature_segments"], strict=False):
        if "utf8_bytes" in column:
            signed = np.array(column.pop("utf8_bytes"), np.uint8).view(np.int8)
            words = [signed[begin:end].tolist() for begin, end in pairwise(column["offsets"])]
            order = sorted(range(len(words)), key=words.__getitem__)
            column["values"], stored["sorted_idx"][start : start + len(words)] = signed, order


def _with_dart_weights(booster: dict[str, Any]) -> dict[str, Any]:
    """Move DART's weights, which lie inside the model from 3.4, beside or around it before."""
    weights = booster["model"].get("weight_drop") or booster.get("weight_drop")
    if not weights:
        return booster
    outer = {"name": "dart", "gbtree": booster} if INSTALLED < (3, 3) else booster
    return outer | {"weight_drop": weights}


def with_categories_of(content: bytes, donor: bytes) -> bytes:
    """Put the categories of `donor` into a model. XGBoost has just written both, as .ubj."""
    document = from_ubjson(content)
    model_of(document)["cats"] = model_of(from_ubjson(donor))["cats"]
    return to_ubjson(document)


def with_categories(content: bytes, categories: list[list[str]]) -> bytes:
    """Put `categories` into the .ubj of a model on bare codes."""
    first, following = ubjson_key("cats"), ubjson_key("gbtree_model_param")
    donor = _model_with(categories)
    try:
        stored = donor[donor.index(first) : donor.rindex(following)]
        stop = content.rindex(following)  # the names of features come earlier, and may be any
        whole = memoryview(content)
        return b"".join([whole[: content.rindex(first, 0, stop)], stored, whole[stop:]])
    except ValueError:
        version = xgboost.__version__
        raise InternalError(f"XGBoost {version} stores categories in a new way.") from None


def can_store(type: pa.DataType) -> bool:
    """Return whether a model can hold categories of this type. 3.2 garbles most unsigned ones."""
    if pa.types.is_unsigned_integer(type):
        return INSTALLED >= (3, 3) or type == pa.uint8()
    return type == pa.string() or bool(pa.types.is_integer(type))


def category_types(stored: Document) -> list[pa.DataType]:
    """Return the type of each feature's categories, given the member `cats` of a model."""
    numbered = dict(enumerate(_INTEGERS, _FIRST))
    return [numbered.get(column.get("type"), pa.string()) for column in stored.get("enc", ())]


def stored_categories(categories: Sequence[list[str] | pa.Array]) -> Document:
    """Return the member `cats` of a model with these categories, which are text or integers."""
    if not any(map(len, categories)):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    texts = [pa.array(levels).cast(pa.string()).to_pylist() for levels in categories]
    stored: Document = model_of(from_ubjson(_model_with(texts)))["cats"]
    stored["sorted_idx"] = np.array(stored["sorted_idx"], np.int32)
    for at, levels in enumerate(categories):
        if isinstance(levels, pa.IntegerArray):  # XGBoost takes none of these from Arrow
            values, start = levels.to_numpy(), stored["feature_segments"][at]
            signed = values if levels.type == pa.uint8() else values.view(f"i{values.itemsize}")
            stored["enc"][at] = {"type": _INTEGERS.index(levels.type) + _FIRST, "values": signed}
            stored["sorted_idx"][start : start + len(values)] = values.argsort()
    return stored


def _model_with(categories: list[list[str]]) -> bytes:
    """Return a tiny model with these categories. XGBoost takes them only from data it trains on."""
    first = pa.array([0], pa.int32())
    columns = [
        pa.DictionaryArray.from_arrays(first, pa.array(words, pa.string()))
        if words
        else pa.array([0], pa.float32())
        for words in categories
    ]
    row = DMatrix(
        pa.table(columns, [str(at) for at in range(len(columns))]),
        np.zeros(1),
        enable_categorical=True,
        nthread=1,
    )
    return bytes(xgboost.train({"max_depth": 1, "nthread": 1}, row, 1).save_raw("ubj"))
