"""Finding where stratified folds start, which depends on all rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.errors import InputError, quoted
from orchestrator.exact.arrays import I64, U64
from orchestrator.ingest.batching import chunk_batches
from orchestrator.ingest.splits import Strata, by_class, draws
from orchestrator.records.classes import MAX_CLASSES, LabelValue
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder

if TYPE_CHECKING:  # `rows` needs no Dask
    from orchestrator.cluster.cluster import Cluster

_BITS = 10
"""The first so many bits of a draw are its bucket."""
_SHIFT = np.uint64(64 - _BITS)
_AT_ONCE = 256
_PAST_ALL = 2**64 - 1


def _draws_by_class(
    store: Folder, refs: list[ChunkRef], schema: Schema, split: Split
) -> dict[LabelValue, U64]:
    parts: dict[LabelValue, list[U64]] = {}
    for chunk in (read_chunk(store, ref, schema) for ref in refs):
        drawn = draws(chunk, schema, split)
        for name, rows in by_class(chunk, schema):
            parts.setdefault(name, []).append(drawn[rows])
    return {name: np.concatenate(draws_of_class) for name, draws_of_class in parts.items()}


def _count_classes(drawn: Callable[[], dict[LabelValue, U64]]) -> dict[LabelValue, tuple[U64, I64]]:
    return {name: np.unique(d >> _SHIFT, return_counts=True) for name, d in drawn().items()}


def _near_cuts(
    cut_buckets: dict[LabelValue, I64], drawn: Callable[[], dict[LabelValue, U64]]
) -> dict[LabelValue, U64]:
    return {name: d[np.isin(d >> _SHIFT, cut_buckets[name])] for name, d in drawn().items()}


def find_strata(cluster: "Cluster", store: Folder, dataset: Dataset, split: Split) -> Strata:
    """Cut each class's random draws into equal parts, to within one row.

    No process sees all the draws. One pass counts them by their first bits, and a second fetches
    the few that share those bits with a cut.
    """
    return cluster.retrying(lambda: strata_of(store, dataset, split, cluster.starmap))


def strata_of(
    store: Folder,
    dataset: Dataset,
    split: Split,
    call_each: Callable[[Callable[..., Any], list[tuple[Any, ...]]], Iterable[Any]] = starmap,
) -> Strata:
    """Find the strata. `call_each` makes the calls for the chunks, by default in this process."""
    batches = chunk_batches(dataset)

    def on_chunks(function: Callable[..., Any], *first: Any) -> Iterator[tuple[LabelValue, Any]]:
        for start in range(0, len(batches), _AT_ONCE):
            calls = [
                (*first, partial(_draws_by_class, store, refs, dataset.table_schema, split))
                for refs in batches[start : start + _AT_ONCE]
            ]
            yield from (item for by_name in call_each(function, calls) for item in by_name.items())

    counts: dict[LabelValue, I64] = {}
    for name, (buckets, sizes) in on_chunks(_count_classes):
        counts.setdefault(name, np.zeros(2**_BITS, np.int64))[buckets] += sizes
        if len(counts) > MAX_CLASSES:
            label = quoted(dataset.table_schema.label.name)
            raise InputError(f"Column {label} has more than {MAX_CLASSES:,} classes.")
    ranks = _first_ranks({name: int(c.sum()) for name, c in counts.items()}, split.folds or 1)
    cut_buckets = {
        name: c.cumsum().searchsorted(ranks[name], "right") for name, c in counts.items()
    }
    near: dict[LabelValue, list[U64]] = {name: [] for name in counts}
    for name, drawn in on_chunks(_near_cuts, cut_buckets):
        near[name].append(drawn)
    strata = {}
    for name, sizes in counts.items():
        fetched = [*np.sort(np.concatenate(near[name])).tolist(), _PAST_ALL]
        unfetched = np.where(np.isin(range(len(sizes)), cut_buckets[name]), 0, sizes)
        skipped = np.r_[0, unfetched.cumsum()]
        strata[name] = [fetched[at] for at in ranks[name] - skipped[cut_buckets[name]]]
    return strata


def _first_ranks(sizes: dict[LabelValue, int], folds: int) -> dict[LabelValue, I64]:
    """Return where each class's later folds start. Left-over rows go to the folds in turn."""
    ranks, turn = {}, 0
    for name, size in sorted(sizes.items()):
        shares = size // folds + ((np.arange(folds) - turn) % folds < size % folds)
        ranks[name] = shares.cumsum()[:-1]
        turn += size
    return ranks
