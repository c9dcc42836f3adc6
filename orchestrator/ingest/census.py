"""The census: one pass over a dataset's chunks that counts rows, checks labels and picks bins.

It is cached in the store, so that new parameters cost no pass over the rows.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import DamagedError, InputError, quoted
from orchestrator.exact.arrays import I64, U64, Mask
from orchestrator.ingest import bins
from orchestrator.ingest.batching import Shared, chunk_batches
from orchestrator.ingest.folds import find_strata
from orchestrator.ingest.keys import group_words
from orchestrator.ingest.overlap import KeysInHand, chunk_keys
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.shuffle import labels_to_keep
from orchestrator.ingest.splits import Strata, sides
from orchestrator.records.classes import LabelValue
from orchestrator.records.schema import Bins, ChunkRef, Dataset, Schema
from orchestrator.records.workflow import Split
from orchestrator.store import memos
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.values.categories import recode
from orchestrator.tables.values.cells import BadCell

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
    holed: Mask
    """Which of the dense features some of the rows lack."""
    has_weight: bool
    starts: I64
    """Some of the rows, after the first, at which a group starts."""
    ends: tuple[int, int]
    """The first and the last group's hash."""


@dataclass(frozen=True)
class _ChunkCount:
    sides: tuple[_SideCount, _SideCount]
    labels: list[LabelValue]
    groups: U64 | None
    """With partitions, the hash of each run of rows that share a group."""
    features: bins.FeatureSample | None
    unseen: Counter[str]
    keys: Any
    """The overlap's keys, if they were asked for."""


@dataclass(frozen=True)
class _Request(Shared):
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
    keys_by_id: bool | None = None
    """Whether the overlap's keys are of ids or of content, if they are to be made too."""


def take_census(
    cluster: Cluster,
    store: Folder,
    dataset: Dataset,
    rule: LabelRule,
    split: Split | None = None,
    max_bin: int | None = None,
    known: list[list[str]] | None = None,
    strata: Strata | None = None,
    in_hand: KeysInHand | None = None,
) -> Census:
    """Count the rows and check the labels. With `max_bin`, also choose the bins.

    `known` is the categories of the model that these rows are to be scored by. With a split and
    bins, the keys that compare the two sides are left `in_hand`, which saves a pass.
    """
    if split and split.stratified and strata is None:
        strata = find_strata(cluster, store, dataset, split)
    stage = "Choosing bins" if max_bin else "Checking chunks"

    def count_all(share: float | None) -> tuple[Census, float]:
        request = _Request(
            store, dataset.table_schema, dataset.rows, split, rule, max_bin, share, known, strata
        )
        batches = chunk_batches(dataset, cluster)
        if len(batches) == 1:
            return cluster.starmap(_count_table, [(request, dataset)], stage)[0]
        by_id, keys = bool(request.schema.positions("id")), []
        if in_hand is not None and split and max_bin and share is None:
            request = replace(request, keys_by_id=by_id)
        counts = [cluster.submit(_count_chunks, request, refs) for refs in batches]
        done = [cluster.submit(_raise_if_failed, count) for count in counts]
        if request.keys_by_id is not None:  # they stay on their workers
            keys = [cluster.submit(_keys_alone, count) for count in counts]
            counts = [cluster.submit(_without_keys, count) for count in counts]
        combined = cluster.submit(_combine, request, dataset, counts)
        cluster.gather(done, stage)
        ((census, needed),) = cluster.gather([combined])
        if in_hand is not None and keys:
            in_hand[dataset.id, split, by_id] = keys
        return census, needed

    # The share to sample follows from what this pass counts, so the first pass goes by a guess.
    census, needed = cluster.retrying(lambda: count_all(None))
    if max_bin and census.bins is None:
        census, _ = cluster.retrying(lambda: count_all(needed))
    return census


def _raise_if_failed(counts: list[_ChunkCount]) -> None:
    """Do nothing: as a task, this brings a count's error to the driver without its sample."""


def _keys_alone(counts: list[_ChunkCount]) -> list[Any]:
    return [count.keys for count in counts]


def _without_keys(counts: list[_ChunkCount]) -> list[_ChunkCount]:
    return [replace(count, keys=None) for count in counts]


def _count_table(request: _Request, dataset: Dataset) -> tuple[Census, float]:
    return _combine(request, dataset, [_count_chunks(request, dataset.chunks)])


def _count_chunks(request: _Request, refs: list[ChunkRef]) -> list[_ChunkCount]:
    return [_count_chunk(request, ref) for ref in refs]


def _count_chunk(request: _Request, ref: ChunkRef) -> _ChunkCount:
    schema, by_id = request.schema, request.keys_by_id
    chunk = read_chunk(request.store, ref, schema)
    training, held = sides(chunk, schema, request.split, request.strata)
    groups = group_words(chunk, schema)
    runs = None
    if groups is not None and schema.position("partition") is not None:
        runs = groups[np.r_[True, groups[1:] != groups[:-1]]]
    features = None
    if request.max_bin:
        share = request.share or _likely_share(chunk, request)
        features = bins.sample_features(chunk, schema, training, share)
    return _ChunkCount(
        (_count_side(chunk, schema, groups, training), _count_side(chunk, schema, groups, held)),
        _checked_labels(chunk, schema, request.rule),
        runs,
        features,
        _count_unseen(chunk, schema, request.known) if request.known else Counter(),
        None if by_id is None else chunk_keys(chunk, schema, (training, held), by_id),
    )


def _count_unseen(chunk: Chunk, schema: Schema, known: list[list[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for at, feature in enumerate(schema.dense_features):
        if feature.is_text:
            new = np.isnan(recode(chunk.vocabularies[at], pa.array(known[at], pa.large_string())))
            counts[feature.name] = int(np.append(new, False)[chunk.codes(at)].sum())
    return counts


def _count_side(chunk: Chunk, schema: Schema, groups: U64 | None, on_side: Mask) -> _SideCount:
    rows = int(np.count_nonzero(on_side))
    weight = schema.position("weight")
    has_weight = bool(rows if weight is None else chunk.others[weight][on_side].any())
    if schema.sparse:
        missing = np.zeros(0, np.int64)
        present = int(np.diff(chunk.features.indptr)[on_side].sum())
    else:
        missing = bins.count_missing(chunk.features, on_side)
        present = rows * missing.size - int(missing.sum())
    counted = rows, present, missing > 0, has_weight
    if groups is None or not rows:
        return _SideCount(*counted, np.zeros(0, np.int64), (0, 0))
    groups = groups[on_side]
    starts = np.flatnonzero(groups[1:] != groups[:-1]) + 1
    step = max(-(-starts.size // _STARTS_PER_CHUNK), 1)
    return _SideCount(*counted, starts[::step], (int(groups[0]), int(groups[-1])))


def _checked_labels(chunk: Chunk, schema: Schema, rule: LabelRule) -> list[LabelValue]:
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
    return list(distinct.take(labels_to_keep(len(distinct))).to_pylist())


def _likely_share(chunk: Chunk, request: _Request) -> float:
    """Guess the share to sample. Where a split or sparse rows leave doubt, take twice as much."""
    cells_per_row = max(chunk.features.size // len(chunk.key), 1)
    margin = 2 if request.split or request.schema.sparse else 1
    return margin * bins.sample_size(cells_per_row) / request.rows


def _combine(
    request: _Request, dataset: Dataset, batches: list[list[_ChunkCount]]
) -> tuple[Census, float]:
    """Return the census, and the share of rows that bins need. Too small a sample gives no bins."""
    store, split, max_bin = request.store, request.split, request.max_bin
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
        holed = tuple(np.flatnonzero(np.any([side.holed for side in sides], axis=0)).tolist())
        return RowSet(store, dataset, split, held, rows, starts, present, request.strata, holed)

    training = row_set(False)
    features = [count.features for count in counts if count.features]
    cells_per_row = max(sum(part.entries for part in features) // training.rows, 1)
    share = bins.sample_size(cells_per_row) / training.rows
    enough = all(min(share, 1) <= part.share for part in features)
    validation = row_set(True) if split else None
    chosen = None
    if max_bin and enough:
        chosen = bins.choose_bins(request.schema, features, share, max_bin)
    census = Census(
        training,
        validation,
        {label for count in counts for label in count.labels},
        _are_scattered([count.groups for count in counts if count.groups is not None]),
        chosen,
        dict(sum((count.unseen for count in counts), Counter[str]())),
    )
    return census, share


def _group_starts(sides: list[_SideCount]) -> list[int]:
    starts, first, previous = [], 0, None
    for side in sides:
        if side.rows:
            if side.ends[0] != previous:
                starts.append(first)
            starts += (first + side.starts).tolist()
            first += side.rows
            previous = side.ends[1]
    return starts


def _are_scattered(groups: list[U64]) -> bool:
    if not groups:
        return False
    ordered = np.concatenate(groups)
    return bool(np.count_nonzero(ordered[1:] != ordered[:-1]) >= np.unique(ordered).size)


def cached_census(
    cluster: Cluster,
    store: Store,
    dataset: Dataset,
    rule: LabelRule,
    split: Split | None = None,
    max_bin: int | None = None,
    known: list[list[str]] | None = None,
    *,
    reuse: bool,
    in_hand: KeysInHand | None = None,
) -> Census:
    """Return what `take_census` would, from the cache if possible. Its bins are then stored."""
    question = [dataset.id, asdict(rule), split and split.plain(), max_bin, known]
    key = memos.memo_key("census", question)
    needs = [f"datasets/{dataset.id}.json"]
    strata = None
    if split and split.stratified:
        strata_key = memos.memo_key("strata", [dataset.id, split.folds, split.seed])
        answer = memos.recall(store, strata_key) if reuse else None
        if answer:
            strata = dict(answer["starts"])
        else:
            strata = find_strata(cluster, store, dataset, split)
            memos.remember(store, strata_key, {"starts": sorted(strata.items())}, needs)

    def row_set(held: bool, side: list[Any]) -> RowSet:
        counts, starts, present, holed = side
        return RowSet(store, dataset, split, held, counts, starts, present, strata, tuple(holed))

    answer = memos.recall(store, key) if reuse else None
    if answer and store.lists_chunks_of(dataset):
        training = row_set(False, answer["sides"][0])
        validation = row_set(True, answer["sides"][1]) if split else None
        labels, scattered = set(answer["labels"]), answer["scattered"]
        with suppress(DamagedError):
            chosen = store.bins(answer["bins"]) if answer["bins"] else None
            return Census(training, validation, labels, scattered, chosen, answer["unseen"])
    census = take_census(cluster, store, dataset, rule, split, max_bin, known, strata, in_hand)
    if census.bins:
        store.put_bins(census.bins)
        needs.append(f"bins/{census.bins.id}.json")
    memos.remember(store, key, _as_memo(census), needs)
    return census


def _as_memo(census: Census) -> dict[str, Any]:
    sides = (census.training, census.validation)
    return {
        "sides": [side and [side.counts, side.starts, side.present, side.holed] for side in sides],
        "labels": sorted(census.labels),
        "scattered": census.scattered_groups,
        "unseen": census.unseen,
        "bins": census.bins and census.bins.id,
    }
