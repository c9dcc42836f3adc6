"""model.ubj: a file that stock XGBoost loads, with feature names and categories of its own."""

import numpy as np
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.compat import model_checks, model_formats, xgboost_errors
from orchestrator.compat.model_checks import UnsoundModel
from orchestrator.compat.xgboost_stand_in import StandInBooster, names_a_lacked_objective
from orchestrator.compat.xgboost_versions import INSTALLED, SLICES_DROP_CATEGORIES
from orchestrator.errors import InputError
from orchestrator.model.features import feature_types, stock_names
from orchestrator.records.schema import Schema

_SIGNED_NAN = b"\xff\xc0\x00\x00"
"""The NaN that arithmetic gives on x86-64. On ARM64 it has no sign."""


def load(content: bytes, *, from_elsewhere: bool = False) -> Booster:
    """Return the booster in a model file, which any supported XGBoost may have written.

    XGBoost trusts the file, so one from outside must have passed `model_checks.checked`.
    """
    writer = model_checks.writer_of(content) or INSTALLED
    foreign = writer[:2] != INSTALLED
    try:
        with xgboost.config_context(verbosity=0):
            content = model_formats.readable(content)
            booster = StandInBooster() if names_a_lacked_objective(content) else Booster()
            booster.load_model(bytearray(content))
            if (
                foreign or from_elsewhere
            ):  # some kinds of model load, and fail only when they predict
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
