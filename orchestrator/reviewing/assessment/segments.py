"""A stored column's values, and dividing every set's rows by them, as by month or region."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import InputError, quoted
from orchestrator.exact import hashing
from orchestrator.exact.arrays import F64, Array
from orchestrator.ingest.batching import chunk_batches
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.splits import Strata, sides
from orchestrator.records.schema import ChunkRef, Column, Kind, Schema
from orchestrator.records.workflow import Reading, Split
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.values import cells
from orchestrator.tables.values.categories import respelled
from orchestrator.tables.values.dates import DAY

MISSING, OTHER = "(missing)", "(other)"
MOST_SEGMENTS = 60
"""A column with more values is cut into ranges, or keeps only its most frequent categories."""
MAX_WORDS = 100_000
_RANGES = 10
_SAMPLED_ROWS = 2**16
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Words:
    """The values of a category: positions in `vocabulary`, with -1 for missing."""

    vocabulary: pa.Array
    codes: Array

    def __getitem__(self, which: slice | Array) -> "Words":
        return Words(self.vocabulary, self.codes[which])


def values_in(chunk: Chunk, schema: Schema, column: Column) -> F64 | Words:
    """Return a category's words, or numbers with NaN for missing. Times are days since 1970."""
    if column not in schema.columns:
        entries = chunk.features[:, schema.features.index(column)].tocoo()
        numbers = np.full(len(chunk.key), np.nan)
        numbers[entries.row] = entries.data
        return numbers
    at = schema.columns.index(column)
    if not column.is_text:
        stored = chunk.others[at] if at in chunk.others else chunk.features[:, at]
        return stored.astype(np.float64)
    if column.kind == "category":
        return Words(respelled(chunk.vocabularies[at]), chunk.codes(at))
    parsed = cells.parse(chunk.vocabularies[at], column.kind, Reading())
    exact = parsed.cast(pa.int64()) if column.kind == "time" else parsed
    numbers = exact.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.append(numbers / (DAY if column.kind == "time" else 1), np.nan)[chunk.codes(at)]


def day_of(days: float) -> date:
    """Return a time's date. Rounding to float32 may have taken it just past the years 1 to 9999."""
    return _EPOCH + timedelta(min(max(int(days // 1), -719_162), 2_932_896))


def spelled(value: float, kind: Kind) -> str:
    """Write a number as briefly as tells it from its float32 neighbours, and a time as its date."""
    if kind == "time":
        return day_of(value).isoformat()
    if kind == "boolean" and value in (0, 1):
        return str(bool(value)).lower()
    if value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    with np.errstate(over="ignore"):
        return str(np.float32(value)) if float(np.float32(value)) == value else repr(value)


def range_names(cuts: list[float], kind: Kind) -> list[str]:
    """Name the ranges that start at `cuts`, and before them the one that ends at the first."""
    names = [spelled(cut, kind) for cut in cuts]
    if kind == "number":  # four digits will do, where they tell all the cuts apart
        short = [
            name if len(name) < 7 else f"{cut:.4g}" for name, cut in zip(names, cuts, strict=True)
        ]
        names = short if len(set(short)) == len(cuts) and "e+" not in "".join(short) else names
    if not names:
        return ["any value"]
    between = [f"{low} to < {high}" for low, high in pairwise(names)]
    return [f"< {names[0]}", *between, f"≥ {names[-1]}"]


@dataclass(frozen=True)
class Segmentation:
    names: list[str]
    """The last is for missing values."""
    cuts: list[float] | None = None
    """For numbers and times, where each segment but the first starts."""

    def of(self, values: F64 | Words) -> Array:
        """Return each row's position in `names`."""
        missing = len(self.names) - 1
        if isinstance(values, Words):
            listed = pa.array(self.names[:-2], pa.large_string())
            places = pc.index_in(values.vocabulary, listed).fill_null(missing - 1).to_numpy()
            return np.asarray(np.append(places, missing)[values.codes], np.uint16)
        places = np.searchsorted(self.cuts or [], values, "right")
        return np.where(np.isnan(values), missing, places).astype(np.uint16)


@dataclass(frozen=True)
class Spread:
    """What some rows hold of one column."""

    words: Counter[str] | None = field(default_factory=Counter)
    """None if there are more than `MAX_WORDS`."""
    lowest: F64 = field(default_factory=lambda: np.empty(0))
    """The lowest distinct numbers: one more than can have a segment each."""
    highest: float = -np.inf
    sample: F64 = field(default_factory=lambda: np.empty(0))

    def __add__(self, other: "Spread") -> "Spread":
        words = None if self.words is None or other.words is None else self.words + other.words
        return Spread(
            words if len(words or ()) <= MAX_WORDS else None,
            np.union1d(self.lowest, other.lowest)[: MOST_SEGMENTS + 1],
            max(self.highest, other.highest),
            np.r_[self.sample, other.sample],
        )

    @property
    def is_narrow(self) -> bool:
        """Whether each value can have a segment of its own."""
        return self.words is not None and len(self.words) + len(self.lowest) <= MOST_SEGMENTS


@dataclass(frozen=True)
class _Request:
    store: Folder
    schema: Schema
    split: Split | None
    strata: Strata | None
    held: bool
    columns: list[Column]
    share: float


def survey(
    cluster: Cluster, sets: Mapping[str, RowSet], columns: Mapping[str, Sequence[Column]]
) -> dict[str, dict[str, Spread]]:
    """Return, by set and name, the spread of each set's `columns`."""
    share = _SAMPLED_ROWS / sum(rows.rows for rows in sets.values())

    def attempt() -> list[dict[str, Spread]]:
        tasks = []
        for name, rows in sets.items():
            side = rows.store, rows.dataset.table_schema, rows.split, rows.strata, rows.held
            request = _Request(*side, list(columns[name]), share)
            batches = chunk_batches(rows.dataset) if request.columns else []
            parts = [cluster.submit(_survey, request, refs) for refs in batches]
            tasks.append(cluster.submit(_merged, parts))
        return cluster.gather(tasks)

    return dict(zip(sets, cluster.retrying(attempt), strict=True))


def _survey(request: _Request, refs: list[ChunkRef]) -> dict[str, Spread]:
    parts, schema = [], request.schema
    for chunk in (read_chunk(request.store, ref, schema) for ref in refs):
        in_set = sides(chunk, schema, request.split, request.strata)[request.held]
        sampled = hashing.below(hashing.draw(chunk.identities, hashing.REVIEW), request.share)
        by_column = {c.name: values_in(chunk, schema, c)[in_set] for c in request.columns}
        parts.append({name: _spread(values, sampled[in_set]) for name, values in by_column.items()})
    return _merged(parts)


def _spread(values: F64 | Words, sampled: Array) -> Spread:
    if isinstance(values, Words):
        codes, counts = np.unique(values.codes[values.codes >= 0], return_counts=True)
        words: Counter[str] = Counter()
        present = values.vocabulary.take(codes).to_pylist()
        for word, count in zip(present, counts.tolist(), strict=True):
            words[word] += count
        return Spread(words)
    finite = np.isfinite(values)
    distinct = np.unique(values[finite] + 0.0)
    highest = float(distinct.max(initial=-np.inf))
    return Spread(Counter(), distinct[: MOST_SEGMENTS + 1], highest, values[finite & sampled])


def _merged(parts: list[dict[str, Spread]]) -> dict[str, Spread]:
    names = parts[0] if parts else ()
    return {name: sum((part[name] for part in parts), Spread()) for name in names}


def segmentation(name: str, kind: Kind, spread: Spread) -> Segmentation:
    if kind == "category":
        if spread.words is None:
            raise InputError(
                f"Column {quoted(name)} has more than {MAX_WORDS:,} values, which is too many to "
                "give metrics by."
            )
        ranked = sorted(spread.words.items(), key=lambda item: (-item[1], item[0]))
        return Segmentation([*sorted(word for word, _ in ranked[:MOST_SEGMENTS]), OTHER, MISSING])
    distinct = spread.lowest.tolist()
    if kind == "time" and distinct:
        return _periods(day_of(distinct[0]), day_of(spread.highest))
    if spread.is_narrow:
        names = [spelled(value, kind) for value in distinct] or [OTHER]
        return Segmentation([*names, MISSING], distinct[1:])
    sample = np.sort(spread.sample if spread.sample.size else spread.lowest)
    deciles = np.unique(sample[np.arange(1, _RANGES) * len(sample) // _RANGES])
    return ranges_from(deciles[deciles > distinct[0]].tolist() or distinct[1:2], kind)


def ranges_from(cuts: list[float], kind: Kind) -> Segmentation:
    return Segmentation([*range_names(cuts, kind), MISSING], cuts)


def _periods(first: date, last: date) -> Segmentation:
    """Divide times into days, months or years: the finest of which there are not too many."""
    unit: Literal["D", "M", "Y"]
    for unit, most in (("D", 31), ("M", MOST_SEGMENTS), ("Y", 10_000)):
        starts = np.arange(
            np.datetime64(first, unit), np.datetime64(last, unit) + np.timedelta64(1, unit)
        )
        if len(starts) <= most:
            break
    names = list(map(str, starts))
    step = -(-len(starts) // MOST_SEGMENTS)
    if step > 1:
        spans = range(0, len(names), step)
        names = [f"{names[at]} to {names[at : at + step][-1]}" for at in spans]
    cuts = starts[step::step].astype("datetime64[D]").astype(np.float64)
    return Segmentation([*names, MISSING], cuts.tolist())
