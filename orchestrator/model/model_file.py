"""Loading, slicing, joining and finishing models.

Training works on a *bare* model, which knows only codes. A *finished* one is model.ubj, a file that
stock XGBoost loads, with feature names and categories of its own.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.compat import model_formats, xgboost_errors
from orchestrator.compat.model_document import (
    Document,
    feature_types,
    from_ubjson,
    model_of,
    stock_names,
    to_ubjson,
    writer_of,
)
from orchestrator.compat.xgboost_stand_in import StandInBooster, names_a_lacked_objective
from orchestrator.compat.xgboost_versions import INSTALLED, SLICES_DROP_CATEGORIES
from orchestrator.errors import InputError
from orchestrator.exact.arrays import I64
from orchestrator.model.model_checks import UnsoundModel
from orchestrator.records.schema import Schema

Renumbering = tuple[I64, I64]
"""A feature's new codes in rising order, and the old code of each, or -1 if it had none."""
_SIGNED_NAN = b"\xff\xc0\x00\x00"
"""The NaN that arithmetic gives on x86-64. On ARM64 it has no sign."""


def load(content: bytes, *, from_elsewhere: bool = False) -> Booster:
    """Return the booster in a model file, which any supported XGBoost may have written.

    XGBoost trusts the file, so one from outside must have passed `model_checks.checked`.
    """
    writer = writer_of(content) or INSTALLED
    foreign = writer[:2] != INSTALLED
    try:
        with xgboost.config_context(verbosity=0):
            content = model_formats.readable(content)
            booster = StandInBooster() if names_a_lacked_objective(content) else Booster()
            booster.load_model(bytearray(content))
            if foreign or from_elsewhere:  # some models load, and fail only when they predict
                row = DMatrix(np.zeros((1, booster.num_features()), np.float32), nthread=1)
                booster.predict(row, validate_features=False)
    except (ValueError, KeyError) as error:
        if not foreign:
            cause = xgboost_errors.gist(error)
            raise UnsoundModel(f"XGBoost cannot load the model: {cause}.") from None
        version = ".".join(map(str, writer))
        raise InputError(
            f"The model was written by XGBoost {version}, and XGBoost {xgboost.__version__} cannot "
            f"use it: {xgboost_errors.gist(error)}. Install xgboost=={version}."
        ) from None
    model_formats.refuse_lossy_saves(booster, content)
    return booster


def load_with_threads(content: bytes, threads: int) -> Booster:
    booster = load(content)
    booster.set_param({"nthread": threads})
    return booster


def to_bytes(booster: Booster) -> bytes:
    return bytes(booster.save_raw("ubj"))


def sliced(booster: Booster, start: int, stop: int) -> Booster:
    """Return the rounds from `start` to before `stop`, as a new booster that works on codes."""
    with xgboost.config_context(verbosity=0):  # 3.5 calls some objectives deprecated in each copy
        return booster[start:stop]


def first_rounds(booster: Booster, rounds: int) -> Booster:
    """Return the first rounds of a finished model, with its categories."""
    part = sliced(booster, 0, rounds)
    if SLICES_DROP_CATEGORIES and not booster.get_categories().empty():
        return load(model_formats.with_categories_of(to_bytes(part), to_bytes(booster)))
    return part


def finish(trained: Booster, schema: Schema, categories: list[list[str]]) -> bytes:
    """Return model.ubj for a booster trained on bare codes, which this uses up.

    The file holds nothing of the cluster.
    """
    trained.set_attr(**dict.fromkeys(trained.attributes()))

    def named(booster: Booster) -> bytes:
        booster.feature_names = stock_names(schema)
        booster.feature_types = feature_types(categories)
        return to_bytes(booster)

    content = named(trained)
    if _has_signed_nan(content):  # a trip through JSON drops that sign, and keeps all other numbers
        content = named(load(bytes(trained.save_raw("json"))))
    return model_formats.with_categories(content, categories) if any(categories) else content


def _has_signed_nan(content: bytes) -> bool:
    # In most large files, two numbers spell it between them. Searching backwards skips more bytes.
    if content.rfind(_SIGNED_NAN) < 0:
        return False
    members = (each for tree in model_of(from_ubjson(content))["trees"] for each in tree.values())
    floats = [each for each in members if isinstance(each, np.ndarray) and each.dtype.kind == "f"]
    numbers = np.concatenate(floats)
    return bool(np.signbit(numbers[np.isnan(numbers)]).any())


def categories_of(booster: Booster) -> list[list[str]]:
    """Return each feature's categories, as the model file holds them."""
    if "c" not in (booster.feature_types or ()):
        return [[] for _ in range(booster.num_features())]
    exported = booster.get_categories(export_to_arrow=True).to_arrow()
    return [[] if words is None else words.to_pylist() for _, words in exported]


def bare(finished: Booster, categories: list[list[str]]) -> Booster:
    """Return the model without names, on codes into `categories`, which include all of its own."""
    document = from_ubjson(to_bytes(finished))
    document["learner"] |= {"feature_names": [], "feature_types": []}
    model_of(document)["cats"] = model_formats.stored_categories([])
    changes = {}
    for at, (old, new) in enumerate(zip(categories_of(finished), categories, strict=True)):
        if old != new:
            codes = {word: code for code, word in enumerate(old)}
            changes[at] = np.arange(len(new)), np.array([codes.get(word, -1) for word in new])
    renumber(document, changes)
    return load(to_ubjson(document))


def renumber(document: Document, changes: Mapping[int, Renumbering]) -> None:
    """Renumber some features' categories. One that is new still goes where missing ones go."""
    for tree in model_of(document)["trees"] if changes else ():
        spans = (tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes"))
        sets = []
        for node, start, size in zip(*spans, strict=True):
            right = tree["categories"][start : start + size]
            feature = tree["split_indices"][node]
            if feature in changes:
                new, old = changes[feature]
                right = new[np.isin(old, right if tree["default_left"][node] else [*right, -1])]
            sets.append(right)
        if sets:
            sizes = np.array(list(map(len, sets)), np.int64)
            tree["categories"] = np.concatenate(sets).astype(np.int32)
            tree["categories_segments"], tree["categories_sizes"] = sizes.cumsum() - sizes, sizes


def joined(parts: Sequence[Booster], *, like: Booster) -> Booster:
    """Return the rounds of the bare `parts` in turn, with the intercept and objective of `like`."""
    trees, outputs, starts = list[Document](), list[int](), [0]
    for part in parts:
        model = model_of(from_ubjson(to_bytes(part)))
        starts += [len(trees) + start for start in model["iteration_indptr"][1:]]
        trees += model["trees"]
        outputs += model["tree_info"]
    document = from_ubjson(to_bytes(like))
    model = model_of(document)
    model["trees"] = [tree | {"id": number} for number, tree in enumerate(trees)]
    model |= {"tree_info": outputs, "iteration_indptr": starts}
    model["gbtree_model_param"]["num_trees"] = str(len(trees))
    return load(to_ubjson(document))
