"""The census: one pass over a dataset's chunks that counts rows, checks labels and picks bins."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import get_worker

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import InputError, quoted
from orchestrator.exact import hashing
from orchestrator.exact.arrays import F32, I64, U64, Mask, Matrix, flat
from orchestrator.ingest.batching import chunk_batches
from orchestrator.ingest.bins import edges_of, extremes, sample_size, sparse_extremes
from orchestrator.ingest.labels import bounded
from orchestrator.ingest.shards import RowSet, stack
from orchestrator.ingest.splits import Strata, group_words, sides
from orchestrator.ingest.strata import find_strata
from orchestrator.records.classes import LabelValue
from orchestrator.records.schema import Bins, ChunkRef, Dataset, Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding.categories import recode
from orchestrator.tables.encoding.cells import BadCell
from orchestrator.tables.encoding.checks import LabelRule

MAX_CATEGORIES = 2**20
_STARTS_PER_CHUNK = 256
SPLIT_QUERY = (
    "A query has rows in several partitions, so it would be split. "
    "Remove data.partition_by, or partition by a column that is the same within a query."
)


@dataclass(frozen=True)
class Census:
    training: RowSet
    validation: RowSet | None
    labels: set[LabelValue]
    """The distinct labels on both sides of the split, if the objective has classes."""
    scattered_groups: bool
    """Whether some group has rows in several partitions."""
    bins: Bins | None
    unseen: dict[str, int]
    """For each feature, the number of rows whose category is not among the known ones."""


@dataclass(frozen=True)
class _SideCount:
    rows: int
    present: int
    has_weight: bool
    starts: I64
    """Some of the rows, after the first, at which a group starts."""
    ends: tuple[int, int]
    """The first and the last group's hash."""


@dataclass(frozen=True)
class _FeatureSample:
    share: float
    draws: U64
    entries: int
    """The number of cells in the training rows, or of entries if they are sparse."""
    sample: Matrix
    low: F32
    high: F32
    categories: dict[int, pa.Array]


@dataclass(frozen=True)
class _ChunkCount:
    sides: tuple[_SideCount, _SideCount]
    labels: list[LabelValue]
    groups: U64 | None
    features: _FeatureSample | None
    unseen: Counter[str]


@dataclass(frozen=True)
class _Request:
    store: Folder
    schema: Schema
    rows: int
    split: Split | None
    rule: LabelRule
    max_bin: int | None
    share: float | None
    """The share of the training rows to sample, if it is known."""
    known: list[list[str]] | None
    strata: Strata | None


def take_census(
    cluster: Cluster,
    store: Folder,
    dataset: Dataset,
    rule: LabelRule,
    split: Split | None = None,
    max_bin: int | None = None,
    known: list[list[str]] | None = None,
    strata: Strata | None = None,
) -> Census:
    """Count the rows and check the labels. With `max_bin`, also choose the bins.

    `known` is the categories of the model that these rows are to be scored by.
    """
    if split and split.stratified and strata is None:
        strata = find_strata(cluster, store, dataset, split)

    batches, stage = chunk_batches(dataset), "Choosing bins" if max_bin else "Checking chunks"

    def ask(share: float | None) -> tuple[Census, float]:
        request = _Request(
            store, dataset.table_schema, dataset.rows, split, rule, max_bin, share, known, strata
        )
        if len(batches) == 1:
            ((census, needed),) = cluster.gather([cluster.submit(_whole, request, dataset)], stage)
            return census, needed
        counts = [cluster.submit(_count_each, request, refs) for refs in batches]
        done = [cluster.submit(_raise_if_failed, count) for count in counts]
        combined = cluster.submit(_combine, request, dataset, counts)
        cluster.gather(done, stage)
        ((census, needed),) = cluster.gather([combined])
        return census, needed

    # The share to sample follows from what this pass counts, so the first pass goes by a guess.
    census, needed = cluster.retrying(lambda: ask(None))
    if max_bin and census.bins is None:
        census, _ = cluster.retrying(lambda: ask(needed))
    return census


def _raise_if_failed(counts: list[_ChunkCount]) -> None:
    """Do nothing: as a task, this brings a count's error to the driver without its sample."""


def _whole(request: _Request, dataset: Dataset) -> tuple[Census, float]:
    return _combine(request, dataset, [_count_each(request, dataset.chunks)])


def _count_each(request: _Request, refs: list[ChunkRef]) -> list[_ChunkCount]:
    return [_count(request, ref) for ref in refs]


def _count(request: _Request, ref: ChunkRef) -> _ChunkCount:
    schema = request.schema
    chunk = read_chunk(request.store, ref, schema)
    training, held = sides(chunk, schema, request.split, request.strata)
    groups, runs = group_words(chunk, schema), None
    if groups is not None and schema.position("partition") is not None:
        runs = groups[np.r_[True, groups[1:] != groups[:-1]]]
    return _ChunkCount(
        (_count_side(chunk, schema, groups, training), _count_side(chunk, schema, groups, held)),
        _labels(chunk, schema, request.rule),
        runs,
        _sample_features(chunk, request, training) if request.max_bin else None,
        _unseen(chunk, schema, request.known) if request.known else Counter(),
    )


def _unseen(chunk: Chunk, schema: Schema, known: list[list[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for at, feature in enumerate(schema.dense_features):
        if feature.is_text:
            new = np.isnan(recode(chunk.vocabularies[at], pa.array(known[at], pa.large_string())))
            counts[feature.name] = int(np.append(new, False)[chunk.codes(at)].sum())
    return counts


def _count_side(chunk: Chunk, schema: Schema, groups: U64 | None, mine: Mask) -> _SideCount:
    rows, weight = int(mine.sum()), schema.position("weight")
    has_weight = bool(rows if weight is None else chunk.others[weight][mine].any())
    if not rows:
        present = 0
    elif schema.sparse:
        present = int(np.diff(chunk.features.indptr)[mine].sum())
    else:
        holes = np.isnan(chunk.features)
        present = rows * holes.shape[1] - (int(np.count_nonzero(holes[mine])) if holes.any() else 0)
    if groups is None or not rows:
        return _SideCount(rows, present, has_weight, np.zeros(0, np.int64), (0, 0))
    groups = groups[mine]
    starts = np.flatnonzero(groups[1:] != groups[:-1]) + 1
    step = max(-(-starts.size // _STARTS_PER_CHUNK), 1)
    return _SideCount(rows, present, has_weight, starts[::step], (int(groups[0]), int(groups[-1])))


def _labels(chunk: Chunk, schema: Schema, rule: LabelRule) -> list[LabelValue]:
    for at in schema.positions("label")[: len(schema.targets) or 1]:
        values = chunk.vocabularies[at] if schema.label.is_text else chunk.others[at]
        try:
            rule.check(values)
        except BadCell as error:
            name = quoted(schema.columns[at].name)
            raise InputError(f"Column {name}: {error.problem}.") from None
    if not rule.counted:
        return []
    distinct: pa.Array = values if schema.label.is_text else pa.array(np.unique(values))
    return list(distinct.take(bounded(len(distinct))).to_pylist())


def _likely_share(chunk: Chunk, request: _Request) -> float:
    """Guess the share to sample. Where a split or sparse rows leave doubt, take twice as much."""
    cells_per_row = max(chunk.features.size // len(chunk.key), 1)
    margin = 2 if request.split or request.schema.sparse else 1
    return margin * sample_size(cells_per_row) / request.rows


def _sample_features(chunk: Chunk, request: _Request, training: Mask) -> _FeatureSample:
    schema, share = request.schema, request.share or _likely_share(chunk, request)
    draws = hashing.draw(chunk.identities, hashing.BINS)
    sampled = training & hashing.below(draws, share)
    values = _rows_where(chunk.features, training)
    categories = {
        at: chunk.vocabularies[at].take(np.setdiff1d(chunk.codes(at)[training], [-1]))
        for at, feature in enumerate(schema.dense_features)
        if feature.is_text
    }
    if schema.sparse:
        low, high = sparse_extremes(
            flat(values.indices, np.int32), flat(values.data, np.float32), schema.sparse
        )
    else:
        low, high = extremes(np.require(values, np.float32, ["C", "W"]))
    sample = _rows_where(chunk.features, sampled)
    return _FeatureSample(share, draws[sampled], values.size, sample, low, high, categories)


def _rows_where(features: Matrix, wanted: Mask) -> Matrix:
    if wanted.all():
        return features
    return features.compress(wanted, 0) if isinstance(features, np.ndarray) else features[wanted]


def _combine(
    request: _Request, dataset: Dataset, batches: list[list[_ChunkCount]]
) -> tuple[Census, float]:
    """Return the census, and the share of rows that bins need. Too small a sample gives no bins."""
    store, split = request.store, request.split
    counts = [count for batch in batches for count in batch]

    def row_set(held: bool) -> RowSet:
        sides = [count.sides[held] for count in counts]
        rows = [side.rows for side in sides]
        name = "validation" if held else "training" if split else "table's"
        if not any(rows):
            hint = " Try fewer folds, or another seed." if split and split.folds else ""
            raise InputError(
                f"validation: the split leaves no {name} rows, of {dataset.rows:,} in all.{hint}"
            )
        if not any(side.has_weight for side in sides):
            raise InputError(f"data.weight: all of the {name} rows have a weight of zero.")
        starts = None if request.schema.position("group") is None else _group_starts(sides)
        present = sum(side.present for side in sides)
        return RowSet(store, dataset, split, held, rows, starts, present, request.strata)

    training = row_set(False)
    features = [count.features for count in counts if count.features]
    cells_per_row = max(sum(part.entries for part in features) // training.rows, 1)
    share = sample_size(cells_per_row) / training.rows
    enough = all(min(share, 1) <= part.share for part in features)
    census = Census(
        training,
        row_set(True) if split else None,
        {label for count in counts for label in count.labels},
        _scattered([count.groups for count in counts if count.groups is not None]),
        _bins(request, features, share) if features and enough else None,
        dict(sum((count.unseen for count in counts), Counter[str]())),
    )
    return census, share


def _group_starts(sides: list[_SideCount]) -> list[int]:
    starts, first, previous = [], 0, None
    for side in sides:
        if side.rows:
            starts += [first] * (side.ends[0] != previous) + (first + side.starts).tolist()
            first, previous = first + side.rows, side.ends[1]
    return starts


def _scattered(groups: list[U64]) -> bool:
    if not groups:
        return False
    ordered = np.concatenate(groups)
    return bool(np.count_nonzero(ordered[1:] != ordered[:-1]) >= np.unique(ordered).size)


def _bins(request: _Request, parts: list[_FeatureSample], share: float) -> Bins:
    samples = [_rows_where(part.sample, hashing.below(part.draws, share)) for part in parts]
    columns: Matrix
    if request.schema.sparse:
        by_feature = stack(samples).tocsc()
        columns = np.split(by_feature.data, by_feature.indptr[1:-1])
    else:
        columns = np.empty((samples[0].shape[1], sum(map(len, samples))), np.float32)
        np.concatenate([sample.T for sample in samples], axis=1, out=columns)
    low = reduce(np.minimum, (part.low for part in parts))
    high = reduce(np.maximum, (part.high for part in parts))
    features, max_bin = request.schema.features, request.max_bin or 0

    def edges_at(at: int) -> F32:
        if features[at].is_text:
            return np.empty(0, np.float32)
        return edges_of(columns[at], low[at], high[at], max_bin)

    # The worker has no other task meanwhile. Sparse columns are too short to repay a thread.
    with ThreadPoolExecutor(get_worker().state.nthreads) as pool:
        edges = list((map if request.schema.sparse else pool.map)(edges_at, range(len(features))))
    categories: list[list[str]] = []
    for at, feature in enumerate(features):
        if not feature.is_text:
            categories.append([])
            continue
        words = pc.unique(pa.chunked_array([part.categories[at] for part in parts])).sort()
        if len(words) > MAX_CATEGORIES:
            raise InputError(
                f"Column {quoted(feature.name)} has {len(words):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. If it names the rows, list it under data.id or data.drop."
            )
        categories.append(words.to_pylist())
    if not any(map(len, edges)) and not any(categories):
        raise InputError("Every feature is missing in every training row.")
    return Bins(edges=edges, categories=categories)
