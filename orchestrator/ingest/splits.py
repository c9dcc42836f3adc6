"""Deciding which rows of a chunk are for training, and which are held out for validation."""

from collections.abc import Iterator

import numpy as np

from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64, Mask
from orchestrator.ingest.keys import text_words
from orchestrator.ingest.ordered_splits import from_start
from orchestrator.records.classes import LabelValue
from orchestrator.records.schema import Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import Chunk

Strata = dict[LabelValue, list[int]]
"""For each class, the random draws at which the second and each later fold start."""


def sides(
    chunk: Chunk, schema: Schema, split: Split | None, strata: Strata | None = None
) -> tuple[Mask, Mask]:
    """Return the training and validation masks. Other rows affect them only through `strata`."""
    if split is None:
        held = np.zeros(len(chunk.key), np.bool_)
    elif split.folds:
        held = _folds(chunk, schema, split, strata) == split.fold
    elif split.fraction:
        held = hashing.below(draws(chunk, schema, split), split.fraction)
    else:
        held = from_start(chunk, schema, str(split.column), split.start)
        if split.until is not None:
            return ~held, held & ~from_start(chunk, schema, str(split.column), split.until)
    return ~held, held


def draws(chunk: Chunk, schema: Schema, split: Split) -> U64:
    at = schema.text_position(split.by) if split.by else schema.position("group")
    words = chunk.identities if at is None else text_words(chunk, at)
    return hashing.draw(words, hashing.SPLIT, split.seed or 0)


def by_class(chunk: Chunk, schema: Schema) -> Iterator[tuple[LabelValue, I64]]:
    """Yield each class with its rows. A probability counts as the nearer class."""
    at = schema.positions("label")[0]
    labels = chunk.codes(at) if schema.label.is_text else np.rint(chunk.others[at])
    order = np.argsort(labels)
    classes, starts = np.unique(labels[order], return_index=True)
    names = chunk.vocabularies[at].take(classes) if schema.label.is_text else classes
    return zip(names.tolist(), np.split(order, starts[1:]), strict=True)


def _folds(chunk: Chunk, schema: Schema, split: Split, strata: Strata | None) -> I64:
    drawn = draws(chunk, schema, split)
    count = split.folds or 1
    if strata is None:
        starts = np.array([2**64 * fold // count for fold in range(1, count)], np.uint64)
        return np.searchsorted(starts, drawn, "right")
    fold_of_row = np.empty(len(drawn), np.int64)
    for name, rows in by_class(chunk, schema):
        fold_of_row[rows] = np.searchsorted(np.array(strata[name], np.uint64), drawn[rows], "right")
    return fold_of_row
