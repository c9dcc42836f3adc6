"""A set of rows in canonical order, and each rank's share of it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import TypeVar

import numpy as np
import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.exact.arrays import F32, I64, U64, Array, Mask, Matrix, side_by_side, stack
from orchestrator.exact.kernels import kernel
from orchestrator.ingest.keys import group_words, hash_text
from orchestrator.ingest.splits import Strata, sides
from orchestrator.records.schema import ChunkRef, ClassValue, Dataset, Role, Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.threads import in_threads
from orchestrator.tables.values.categories import recode

T = TypeVar("T")

READERS = 4
"""The most chunks that a rank reads at once."""


@dataclass(frozen=True)
class Rows:
    """A block of rows in the numbers that a model sees."""

    features: Matrix
    """A category is its position in the training set's vocabulary, or NaN if it has none."""
    identities: U64
    label: F32
    """A class is its position in the class list. Several labels are rows by labels."""
    upper: F32 | None = None
    weight: F32 | None = None
    base_margin: F32 | None = None
    exposure: F32 | None = None
    group: U64 | None = None
    """The hash of the group's text."""

    def __len__(self) -> int:
        return len(self.label)

    def _arrays(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def __getitem__(self, which: slice | Array) -> "Rows":
        def part(array: Matrix) -> Matrix:
            if isinstance(array, np.ndarray) and not isinstance(which, slice):
                return array.take(which, axis=0)  # several times as fast as indexing
            return array[which]

        return Rows(**{name: part(array) for name, array in self._arrays().items()})

    @staticmethod
    def join(blocks: Sequence["Rows"]) -> "Rows":
        parts = [block._arrays() for block in blocks]
        return Rows(**{name: stack([part[name] for part in parts]) for name in parts[0]})

    def without_features(self) -> "Rows":
        return replace(self, features=np.empty((len(self), 0), np.float32))

    @property
    def queries(self) -> Array:
        """Each row's query number, which ascends by one wherever the group changes."""
        assert self.group is not None
        return np.cumsum(np.r_[False, self.group[1:] != self.group[:-1]], dtype=np.uint32)


@dataclass(frozen=True)
class Coding:
    """The category and class lists that turn stored text into the model's numbers."""

    categories: list[list[str]]
    classes: list[ClassValue] | None

    def vocabularies(self, schema: Schema) -> dict[int, pa.Array]:
        return {
            at: pa.array(self.categories[at], pa.large_string())
            for at, feature in enumerate(schema.dense_features)
            if feature.is_text
        }


@dataclass(frozen=True)
class RowSet:
    """The rows of a dataset, or of one side of its split. `held` means the validation side."""

    store: Folder
    dataset: Dataset
    split: Split | None
    held: bool
    counts: list[int]
    """The number of the set's rows in each chunk."""
    starts: list[int] | None = None
    """With groups, the rows at which a share may start."""
    present: int = 0
    """The number of feature values that are not missing."""
    strata: Strata | None = None
    holed: tuple[int, ...] = ()
    """The dense features that some of these rows lack. Empty if that is not known."""

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def most_ranks(self) -> int:
        """The most ranks among which the rows can be shared with no share empty."""
        return self.rows if self.starts is None else len(self.starts)

    def bounds(self, ranks: int) -> list[int]:
        """Return where each share starts, and the end. Shares past `most_ranks` are empty."""
        used = min(ranks, self.most_ranks)
        cuts = [self.rows * rank // used for rank in range(used)]
        if self.starts is not None:
            taken = -1
            for rank, cut in enumerate(cuts):
                # The next start, but one that leaves a start for each rank that follows.
                taken = max(bisect_left(self.starts, cut), taken + 1)
                taken = min(taken, len(self.starts) - (used - rank))
                cuts[rank] = self.starts[taken]
        return cuts + [self.rows] * (ranks - used + 1)

    def reads(self, rank: int, ranks: int, coding: Coding) -> list[Callable[[], Rows]]:
        """Return, for each chunk that has some of a rank's rows, a function that reads them."""
        schema = self.dataset.table_schema
        vocabularies = coding.vocabularies(schema)

        def read(ref: ChunkRef, span: slice) -> Rows:
            chunk = read_chunk(self.store, ref, schema)
            rows = decoded(chunk, schema, vocabularies, coding.classes)
            return rows if span == slice(0, ref.rows) else rows[self._places(chunk, span)]

        return [partial(read, ref, span) for ref, span in self._share(rank, ranks)]

    def map_chunks(
        self, work: Callable[[Chunk, slice | Array], T], rank: int, ranks: int, threads: int
    ) -> Iterator[T]:
        """Give `work` each chunk that has some of a rank's rows, and where in it they are.

        A rank with no rows gets one chunk and no place, from which to make empty arrays.
        """

        def read(part: tuple[ChunkRef, slice]) -> T:
            chunk = read_chunk(self.store, part[0], self.dataset.table_schema)
            return work(chunk, self._places(chunk, part[1]))

        share = self._share(rank, ranks) or [(self.dataset.chunks[0], slice(0, 0))]
        return in_threads(read, share, min(threads, READERS))

    def _share(self, rank: int, ranks: int) -> list[tuple[ChunkRef, slice]]:
        """Return the chunks of a rank's rows, each with a range among the set's rows in it."""
        start, stop = self.bounds(ranks)[rank : rank + 2]
        share, first = [], 0
        for ref, count in zip(self.dataset.chunks, self.counts, strict=True):
            if max(start, first) < min(stop, first + count):
                share.append((ref, slice(max(start - first, 0), min(stop - first, count))))
            first += count
        return share

    def _places(self, chunk: Chunk, span: slice) -> slice | Array:
        return np.flatnonzero(self.mask(chunk))[span] if self.split else span

    def mask(self, chunk: Chunk) -> Mask:
        """Return which of the chunk's rows are in this set."""
        return sides(chunk, self.dataset.table_schema, self.split, self.strata)[self.held]

    def shard(self, rank: int, ranks: int, coding: Coding) -> Iterator[Rows]:
        """Yield a rank's rows, a chunk at a time."""
        return (read() for read in self.reads(rank, ranks, coding))

    def as_queries(self, rows: Rows) -> dict[str, Array]:
        """Return DMatrix's `qid` for some of these rows, and its `weight` of each whole query."""
        self.check_query_weights(rows)
        queries = rows.queries
        if rows.weight is None:
            return {"qid": queries}
        return {"qid": queries, "weight": rows.weight[np.r_[True, queries[1:] != queries[:-1]]]}

    def check_query_weights(self, rows: Rows) -> None:
        """Refuse a query whose rows differ in weight."""
        if rows.weight is None or rows.group is None:
            return
        weight, group = rows.weight, rows.group
        changes = np.flatnonzero((weight[1:] != weight[:-1]) & (group[1:] == group[:-1]))
        if changes.size:
            at = changes[0]
            raise InputError(
                f"data.weight: query {quoted(self._group_name(group[at]))} has rows of weight "
                f"{weight[at]:g} and {weight[at + 1]:g}. Ranking weighs whole queries, "
                "so give all rows of a query the same weight."
            )

    def _group_name(self, word: np.uint64) -> str:
        schema = self.dataset.table_schema
        chunks = (read_chunk(self.store, ref, schema) for ref in self.dataset.chunks)
        names = (chunk.vocabularies[schema.positions("group")[0]] for chunk in chunks)
        return next(str(name) for texts in names for name in texts.filter(hash_text(texts) == word))


def values_of(chunk: Chunk, schema: Schema, role: Role) -> F32 | None:
    """Return a role's one column, or its several as rows by outputs."""
    return side_by_side([chunk.others[at] for at in schema.positions(role)])


@kernel
def _look_up(features: F32, columns: I64, starts: I64, tables: F32) -> None:
    """Replace each column's codes from its table. The last entry is for all that are not in it."""
    for row in features:
        for at, column in enumerate(columns):
            last, code = starts[at + 1] - starts[at] - 1, row[column]
            row[column] = tables[starts[at] + int(code if 0 <= code < last else last)]


def decoded(
    chunk: Chunk,
    schema: Schema,
    vocabularies: dict[int, pa.Array],
    classes: list[ClassValue] | None,
) -> Rows:
    def positions(at: int, vocabulary: pa.Array) -> F32:
        return np.append(recode(chunk.vocabularies[at], vocabulary), np.float32("nan"))

    features = chunk.features
    if vocabularies:
        tables = list(starmap(positions, vocabularies.items()))
        columns, starts = np.array(list(vocabularies)), np.cumsum([0, *map(len, tables)])
        features = features.copy()
        _look_up(features, columns, starts, np.concatenate(tables))
    at, *others = schema.positions("label")
    label = chunk.others[at]
    if schema.targets:
        label = np.stack([label, *(chunk.others[other] for other in others)], axis=1)
    elif schema.label.is_text:
        label = positions(at, pa.array(classes, pa.large_string()))[chunk.codes(at)]
    elif classes and classes != list(range(len(classes))):
        values = np.array(classes, np.float32)
        order = np.argsort(values)
        label = order[np.searchsorted(values[order], label)].astype(np.float32)
    return Rows(
        features,
        chunk.identities,
        label,
        chunk.others[others[0]] if schema.has_bounds else None,
        values_of(chunk, schema, "weight"),
        values_of(chunk, schema, "base_margin"),
        values_of(chunk, schema, "exposure"),
        group_words(chunk, schema),
    )
