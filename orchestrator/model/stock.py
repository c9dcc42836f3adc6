"""Numbering a model's categories as stock XGBoost would have, and back.

A run numbers a feature's categories in the order of their text: 0, 1, 10, 11, 2. XGBoost takes a
plain number for its own code, and finds a pandas categorical's values among those in the model.
"""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import pyarrow as pa
from xgboost import Booster

from orchestrator.compat import model_formats
from orchestrator.compat.model_document import Document, from_ubjson, model_of, to_ubjson
from orchestrator.errors import InputError, quoted
from orchestrator.model import model_file
from orchestrator.model.model_checks import MAX_CODE
from orchestrator.model.model_file import Renumbering
from orchestrator.records.base import Record
from orchestrator.tables.values.categories import recode

ATTRIBUTE = "orchestrator_codes"
_MOST_PADDED = 2**20
_MOST_UNSEEN = 2**10

Given = Mapping[int, pa.Array | None]
"""How features were given, by position: as a categorical with these levels, or as plain codes."""


class _Codes(Record):
    """What a renumbered model keeps in an attribute, so that it can be numbered back."""

    trees: int
    features: dict[int, dict[str, int]]
    """Each category's new code, in the order of the old ones."""


def renumbered(booster: Booster, given: Given) -> Booster:
    """Return a finished model for stock XGBoost to run on features in the form that is `given`.

    In any other feature of whole numbers, each becomes its own code and is still listed as text.
    """
    words = model_file.categories_of(booster)
    levels: list[list[str] | pa.Array] = list(words)
    changes: dict[int, Renumbering] = {}
    for at, own in enumerate(words):
        listed = given.get(at)
        if listed is not None and "string" in str(listed.type):
            listed = listed.cast(pa.string())
        if own and listed is not None and model_formats.can_store(listed.type):
            levels[at], changes[at] = _by_levels(own, listed)
        elif own and at in given and listed is None:
            name = booster.feature_names[at] if booster.feature_names else at
            levels[at], changes[at] = [], _by_value(_plain_codes(own, name), beyond=True)
        elif own and all(_is_code(word, _MOST_PADDED) for word in own):
            codes = list(map(int, own))
            spelled = dict(zip(codes, own, strict=True))
            levels[at] = [spelled.get(code, f"unused {code}") for code in range(max(codes) + 1)]
            changes[at] = _by_value(codes, beyond=False)
    changes = {at: change for at, change in changes.items() if _as_list(levels[at]) != words[at]}
    if not changes:
        return booster
    document = from_ubjson(model_file.to_bytes(booster))
    model_file.renumber(document, changes)
    moved = {}
    for at, (new, old) in changes.items():
        code_of = dict(zip(old.tolist(), new.tolist(), strict=True))
        moved[at] = {word: code_of[code] for code, word in enumerate(words[at])}
    kept = _Codes(trees=len(model_of(document)["trees"]), features=moved)
    model_of(document)["cats"] = model_formats.stored_categories(levels)
    stock = model_file.load(to_ubjson(document))
    stock.set_attr(**{ATTRIBUTE: kept.model_dump_json()})
    return stock


def restore(document: Document) -> dict[int, list[str]]:
    """Undo `renumbered` in a sound model's trees. Return the categories of the features changed."""
    text = document["learner"]["attributes"].pop(ATTRIBUTE, None)
    kept = _Codes.model_validate_json(text) if text else None
    if not kept or len(model_of(document)["trees"]) > kept.trees:  # later trees may use any code
        return {}
    changes = {
        at: (np.arange(len(codes)), np.array(list(codes.values())))
        for at, codes in kept.features.items()
    }
    model_file.renumber(document, changes)
    if any(0 in tree["categories_sizes"] for tree in model_of(document)["trees"]):
        raise ValueError(f"its attribute {ATTRIBUTE} does not fit its trees")
    return {at: list(codes) for at, codes in kept.features.items()}


def _as_list(levels: list[str] | pa.Array) -> list[str]:
    return levels if isinstance(levels, list) else list(levels.to_pylist())


def _by_levels(words: list[str], listed: pa.Array) -> tuple[pa.Array, Renumbering]:
    """Number a categorical's levels in their order. XGBoost wants even those that no row had."""
    own = pa.array(words, pa.large_string())
    levels = pa.concat_arrays([listed, own.cast(listed.type)]).unique()
    old = np.nan_to_num(recode(levels.cast(pa.large_string()), own), nan=-1).astype(np.int64)
    return levels, (np.arange(len(levels)), old)


def _by_value(codes: list[int], beyond: bool) -> Renumbering:
    """Give the categories these codes. The lowest of the others go where missing values do."""
    old = {code: at for at, code in enumerate(codes)}
    stop = min(2 * max(codes) + 2, MAX_CODE) if beyond else max(codes)
    unseen = islice((code for code in range(stop) if code not in old), _MOST_UNSEEN)
    new = sorted([*codes, *unseen])
    return np.array(new), np.array([old.get(code, -1) for code in new])


def _is_code(word: str, limit: int) -> bool:
    return word.isdecimal() and len(word) < 9 and str(int(word)) == word and int(word) < limit


def _plain_codes(words: list[str], feature: str | int) -> list[int]:
    digits = [{"false": "0", "true": "1"}.get(word, word) for word in words]
    for word in digits:
        if not _is_code(word, MAX_CODE):
            raise InputError(
                f"Feature {quoted(feature)} has the category {word}, but stock XGBoost takes only "
                f"whole numbers from 0 to {MAX_CODE - 1:,} as codes, and would predict wrongly. "
                "Fit on codes from 0 with NaN for what is missing, or on a pandas categorical of "
                "integers or text. run_.save keeps this model as it is."
            )
    return list(map(int, digits))
