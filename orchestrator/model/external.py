"""Models that XGBoost alone trained. One can be the parent of a run, but it cannot be replayed."""

import json
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from xgboost import Booster

from orchestrator.compat import model_formats, xgboost_errors
from orchestrator.compat.model_document import (
    LEVEL_SECTIONS,
    model_of,
    numbers_in,
    stock_names,
    to_ubjson,
    weights_of,
)
from orchestrator.compat.xgboost_versions import READS_NON_ASCII_SINCE
from orchestrator.errors import InputError, quoted
from orchestrator.model import model_checks, model_file, stock
from orchestrator.model.forest import Forest
from orchestrator.model.model_checks import UnsoundModel
from orchestrator.records.base import Record
from orchestrator.records.calibration import Calibration, Threshold
from orchestrator.records.column_types import Types
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import output_count
from orchestrator.records.schema import ClassValue, Column, Schema, sparse_name
from orchestrator.records.workflow import Reading

ATTRIBUTE = "orchestrator"
"""Where an estimator's `save_model` keeps the encoding."""
GARBLING = (
    "Before 3.4, XGBoost garbles the categories of a pandas frame that are not ASCII. Train the "
    "model again with a later XGBoost, or with orchestrator."
)


class Encoding(Record):
    """How raw rows become a model's inputs, and its outputs classes. XGBoost keeps none of it."""

    layout: Schema
    reading: Reading
    classes: list[ClassValue] | None = None
    targets: list[Column] | None = None
    """The labels, if there are several."""
    types: Types | None = None
    calibration: Calibration | None = None
    threshold: Threshold | None = None


@dataclass(frozen=True)
class ExternalModel:
    """What a model file says of the data and the settings that it was trained with."""

    booster: Booster
    """The model, with its categories spelled as text, as ours are."""
    params: dict[str, Any]
    """The parameters that shape the model."""
    base_score: list[float]
    names: list[str] | None
    """The features' names, unless it was trained on an array."""
    attributes: dict[str, Any]
    encoding: Encoding | None
    """What one of our estimators saved with it."""
    may_be_garbled: bool
    """Whether its categories may have been cut at the wrong bytes. The file cannot tell."""
    given: stock.Given
    """The form in which stock XGBoost takes the file's categories."""

    @classmethod
    def of(cls, content: bytes, where: str) -> "ExternalModel":
        sound = model_checks.checked(content, where)
        words = [word for word in chain(*sound.categories) if isinstance(word, bytes)]
        if not all(map(_is_utf8, words)):
            raise InputError(f"{where} has categories that are not text. {GARBLING}")
        # They come back as text below. XGBoost 3.2 could not save some kinds of integer.
        types = model_formats.category_types(model_of(sound.document).pop("cats", {}))
        try:
            restored = stock.restore(sound.document)
            categories = sound.categories
            if restored:
                count = len(sound.document["learner"].get("feature_types", ()))
                theirs = categories or [[]] * count
                categories = [restored.get(at, own) for at, own in enumerate(theirs)]
            booster = model_file.load(to_ubjson(sound.document), from_elsewhere=True)
            attributes = booster.attributes()
            booster = _with_text_categories(booster, categories, where)
        except (ValueError, UnsoundModel) as error:
            raise UnsoundModel(
                f"{where} is no sound model: {xgboost_errors.gist(error)}."
            ) from None
        with xgboost.config_context(verbosity=0):
            learner = json.loads(booster.save_config())["learner"]
        forest = Forest.of_round(booster, 0) if booster.num_boosted_rounds() else Forest.of(booster)
        if not forest.rounds or forest.objective not in OBJECTIVES:
            problem = f"the unknown objective {quoted(forest.objective)}"
            raise InputError(f"{where} has {problem if forest.rounds else 'no trees'}.")
        params = _shaping_params(learner, forest, weights_of(sound.document))
        names = list(booster.feature_names or ())
        if names == list(map(sparse_name, range(len(names)))):
            names = []
        saved = attributes.get(ATTRIBUTE)
        encoding = _parse_encoding(saved, params, where) if saved else None
        is_early = tuple(sound.document["version"]) < READS_NON_ASCII_SINCE
        garbled = is_early and not encoding and not all(map(bytes.isascii, words))
        given: dict[int, pa.Array | None] = dict.fromkeys(restored)
        if restored or not encoding:  # any other file of ours lists all categories as text
            given |= {
                at: pa.array(own, types[at]) for at, own in enumerate(sound.categories) if own
            }
        return cls(
            booster, params, forest.base_score, names or None, attributes, encoding, garbled, given
        )

    @property
    def text_features(self) -> list[str]:
        """The names of the features that are categories, if the features have names."""
        types = self.booster.feature_types or ()
        return [name for name, type in zip(self.names or (), types, strict=False) if type == "c"]

    def check_features(self, schema: Schema) -> None:
        """Refuse a table whose features, equal in number, are not those of the model."""
        ours, types = stock_names(schema), self.booster.feature_types
        for at, feature in enumerate(schema.features):
            if self.names and self.names[at] != ours[at]:
                raise InputError(
                    f"Feature {quoted(feature.name)} stands where the model has "
                    f"{quoted(self.names[at])}. They must be the same, in one order."
                )
            if feature.is_text != bool(types and types[at] == "c"):
                raise InputError(
                    f"Feature {quoted(feature.name)} is a category in only one of the data and "
                    "the model."
                )

    def classes(
        self, labels: set[Any], find: Callable[[], list[ClassValue] | None]
    ) -> list[ClassValue] | None:
        """Return the classes that the model's outputs stand for. XGBoost keeps only their number.

        `labels` are those in the data, and `find` gives the classes that they make on their own.
        """
        if self.encoding and self.encoding.classes:
            saved = self.encoding.classes
            others = labels - set(saved)
            # Probabilities as labels have the classes 0 and 1.
            if others and find() != saved:
                label = quoted(min(others))
                raise InputError(f"The label {label} is not one of the parent's classes.")
            return saved
        count = self.params.get("num_class")
        if count and len(labels) < count and labels <= set(range(count)):
            return list(range(count))
        classes = find()
        if count and len(classes or ()) != count:
            raise InputError(f"The label has {len(labels)} classes, but the parent has {count}.")
        return classes


def _is_utf8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word


def _parse_encoding(text: str, params: dict[str, Any], where: str) -> Encoding:
    with suppress(ValueError):
        encoding = Encoding.model_validate_json(text)
        if not encoding.calibration or len(encoding.calibration.curves) == output_count(params):
            return encoding
    raise InputError(f"{where} has an attribute {ATTRIBUTE} that cannot be read.")


def _shaping_params(
    learner: dict[str, Any], forest: Forest, weights: list[float]
) -> dict[str, Any]:
    """`forest` need hold only the first round. `weights` are DART's, for all trees."""
    trees = forest.rounds[0]
    params: dict[str, Any] = {
        "objective": forest.objective,
        "booster": "gbtree" if all(np.float32(weight) == 1 for weight in weights) else "dart",
        "num_parallel_tree": len(trees) // len({tree.output for tree in trees}),
        "multi_strategy": "multi_output_tree"
        if trees[0].values.shape[1] > 1
        else "one_output_per_tree",
    }
    classes = int(learner["learner_model_param"]["num_class"])
    if classes:
        params["num_class"] = classes
    for name, section in LEVEL_SECTIONS.items():
        if section in learner["objective"]:
            levels = numbers_in(learner["objective"][section][name])
            params[name] = [float(str(np.float32(level))) for level in levels]
    targets = int(learner["learner_model_param"]["num_target"])
    if targets > 1 and not params.keys() & LEVEL_SECTIONS:
        params["num_target"] = targets
    return params


def _with_text_categories(booster: Booster, categories: list[list[Any]], where: str) -> Booster:
    """Return the model with its `categories` such as 7 spelled "7", and with no attributes."""
    booster.set_attr(**dict.fromkeys(booster.attributes()))
    if "c" not in (booster.feature_types or ()):
        return booster
    pairs = zip(booster.feature_types or (), categories, strict=False)
    if not categories or any(type == "c" and not own for type, own in pairs):
        raise InputError(
            f"{where} has categories, but holds only their codes, so they cannot be matched with "
            "the data's. From 3.1, XGBoost keeps the categories of a data frame in the model."
        )
    texts = [
        [w.decode() if isinstance(w, bytes) else str(w) for w in column] for column in categories
    ]
    words = [[unicodedata.normalize("NFC", text) for text in column] for column in texts]
    return model_file.load(model_formats.with_categories(model_file.to_bytes(booster), words))
