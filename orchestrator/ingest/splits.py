"""Deciding which rows of a chunk are for training, and which are held out."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from typing import Literal

import numpy as np

from orchestrator.errors import InputError
from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64, Mask
from orchestrator.ingest.keys import text_words
from orchestrator.ingest.ordered_splits import from_start
from orchestrator.records.classes import LabelValue
from orchestrator.records.schema import Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import Chunk

_DRAWS = 2**64
Strata = dict[LabelValue, list[int]]
"""For each class, the random draws at which the second and each later fold start."""


class StoppingSplit(Split):
    """A split whose held-out side is the rows that decide early stopping."""

    holds_stopping_rows: Literal[True] = True


class TooFewToStop(InputError):
    """The rows that a split sets aside are too few to decide early stopping."""


def sides(
    chunk: Chunk, schema: Schema, split: Split | None, strata: Strata | None = None
) -> tuple[Mask, Mask]:
    """Return the training and held-out masks. Other rows affect them only through `strata`."""
    held = stopping = unused = np.zeros(len(chunk.key), np.bool_)
    if split is None:
        return ~held, held
    if split.folds:
        held, stopping = _fold(chunk, schema, split, strata)
    elif split.fraction:
        held = hashing.below(draws(chunk, schema, split), split.fraction)
    else:
        reaches = partial(from_start, chunk, schema, str(split.column))
        held = reaches(split.start)
        if split.until is not None:
            unused = held & reaches(split.until)
        if split.train_through is not None:
            unused = unused | (reaches(split.train_through, ">") & ~held)
        if split.stop_from is not None:
            stopping = reaches(split.stop_from)
        elif split.stop_fraction:
            stopping = hashing.below(draws(chunk, schema, split), split.stop_fraction)
    scored = stopping & ~held if isinstance(split, StoppingSplit) else held
    return ~(held | stopping | unused), scored & ~unused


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


def _fold(chunk: Chunk, schema: Schema, split: Split, strata: Strata | None) -> tuple[Mask, Mask]:
    """Return the fold's rows, and those that decide its early stopping."""
    drawn = draws(chunk, schema, split)
    count, fold = split.folds or 1, split.fold or 0
    parts: Iterable[tuple[list[int], I64 | slice]]
    if strata is None:
        parts = [([_DRAWS * later // count for later in range(1, count)], slice(None))]
    else:
        parts = ((strata[name], rows) for name, rows in by_class(chunk, schema))
    held, stopping = np.zeros((2, len(drawn)), np.bool_)
    for starts, rows in parts:
        held[rows] = np.searchsorted(np.array(starts, np.uint64), drawn[rows], "right") == fold
        if split.stop_fraction:
            first, width = _following(starts, fold, split.stop_fraction)
            stopping[rows] = drawn[rows] - np.uint64(first) < np.uint64(width)
    return held, stopping


def _following(starts: list[int], fold: int, fraction: float) -> tuple[int, int]:
    """Return the first and the number of the draws that follow a fold's, round a circle.

    They span that `fraction` of the other folds, so they have groups and classes as folds do.
    """
    cuts = [turn + start for turn in (0, _DRAWS) for start in (0, *starts)][fold + 1 :]
    whole, part = divmod(Fraction(fraction) * len(starts), 1)
    end = cuts[whole] + math.ceil(part * (cuts[whole + 1] - cuts[whole]))
    return cuts[0] % _DRAWS, min(end - cuts[0], _DRAWS - 1)
