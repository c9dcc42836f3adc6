"""model.ubj: a file that stock XGBoost loads, with feature names and categories of its own."""

from collections.abc import Sequence

import numpy as np
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.compat import model_formats, xgboost_errors
from orchestrator.compat.model_checks import UnsoundModel
from orchestrator.compat.xgboost_stand_in import StandInBooster, names_a_lacked_objective
from orchestrator.compat.xgboost_versions import INSTALLED, SLICES_DROP_CATEGORIES
from orchestrator.errors import InputError
from orchestrator.records.schema import Schema

_FORBIDDEN = {"[": "(", "]": ")", "<": "_lt_"}
_SIGNED_NAN = b"\xff\xc0\x00\x00"
"""The NaN that arithmetic gives on x86-64. On ARM64 it has no sign."""


def load(content: bytes) -> Booster:
    """Return the booster in a model file, which any supported XGBoost may have written.

    XGBoost trusts the file, so one from outside must have passed `model_checks.checked`.
    """
    writer = model_formats.writer_of(content)
    foreign = writer[:2] != INSTALLED
    try:
        with xgboost.config_context(verbosity=0):
            content = model_formats.readable(content)
            booster = StandInBooster() if names_a_lacked_objective(content) else Booster()
            booster.load_model(bytearray(content))
            if foreign:  # some kinds of model load, and fail only when they predict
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
    return booster


def to_bytes(booster: Booster) -> bytes:
    return bytes(booster.save_raw("ubj"))


def sliced(booster: Booster, start: int, stop: int) -> Booster:
    """Return the rounds from `start` to before `stop`, as a new booster."""
    with xgboost.config_context(verbosity=0):  # 3.5 calls some objectives deprecated in each copy
        part = booster[start:stop]
    if SLICES_DROP_CATEGORIES and not booster.get_categories().empty():
        return load(model_formats.with_categories_of(to_bytes(part), to_bytes(booster)))
    return part


def feature_types(categories: Sequence[Sequence[str]]) -> list[str]:
    """Return XGBoost's feature types. A text column that is always missing counts as a number."""
    return ["c" if words else "float" for words in categories]


def stock_names(schema: Schema) -> list[str]:
    """Return the feature names without the characters that XGBoost forbids, and still distinct."""
    names = [feature.name for feature in schema.features]
    taken = set(names)
    for at, name in enumerate(names):
        allowed = name.translate(str.maketrans(_FORBIDDEN))
        if allowed != name:
            while allowed in taken:
                allowed += "_"
            names[at] = allowed
            taken.add(allowed)
    return names


def finish(trained: Booster, schema: Schema, categories: list[list[str]]) -> bytes:
    """Return model.ubj for a booster trained on bare codes, which this uses up.

    The file holds nothing of the cluster.
    """
    trained.set_attr(**dict.fromkeys(trained.attributes()))
    if any(categories):
        trained = load(model_formats.with_categories(to_bytes(trained), categories))

    def named(booster: Booster) -> bytes:
        booster.feature_names = stock_names(schema)
        booster.feature_types = feature_types(categories)
        return to_bytes(booster)

    content = named(trained)
    # A trip through JSON drops the sign of a NaN, and keeps every other number.
    return named(load(bytes(trained.save_raw("json")))) if _SIGNED_NAN in content else content


def categories_of(booster: Booster) -> list[list[str]]:
    """Return each feature's categories, as the model file holds them."""
    if "c" not in (booster.feature_types or ()):
        return [[] for _ in range(booster.num_features())]
    exported = booster.get_categories(export_to_arrow=True).to_arrow()
    return [[] if words is None else words.to_pylist() for _, words in exported]
