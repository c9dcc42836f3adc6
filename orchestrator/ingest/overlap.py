"""Counting, on the workers, the scored rows that were also trained on.

Each row has two 64-bit keys: one for its id or its content, and one for its group. The keys of the
scored rows are gathered on a worker, and each chunk of training rows is looked up in them.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Future

from orchestrator.cluster.cluster import Cluster
from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64
from orchestrator.ingest.batching import chunk_batches
from orchestrator.ingest.keys import hash_text
from orchestrator.ingest.row_hashes import column_hashes, content_hashes
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.splits import Strata, sides
from orchestrator.records.lineage import Overlap
from orchestrator.records.schema import ChunkRef, Column, Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding import cells, dates
from orchestrator.tables.encoding.categories import respelled

_NO_KEY = 0
_SAMPLED_CHUNKS, _SAMPLED_ROWS = 4, 2**14


@dataclass(frozen=True)
class _Side:
    """What a task needs of a set of rows. That leaves out its long list of chunks."""

    store: Folder
    schema: Schema
    split: Split | None
    strata: Strata | None
    held: bool
    by_id: bool
    columns: Sequence[Column] | None


def count_overlap(
    cluster: Cluster,
    trained: Sequence[RowSet],
    scored: Mapping[str, RowSet],
    *,
    by_id: bool,
    columns: Sequence[Column] | None = None,
) -> dict[str, Overlap]:
    """Compare each `scored` set with the `trained` rows: a run's own, and then its ancestors'.

    Content is compared in `columns`, by default each table's features and label.
    """

    def each(task: Any, rows: RowSet, *more: Any, step: int = 1) -> list[Future[Any]]:
        side = _Side(
            rows.store, rows.dataset.layout, rows.split, rows.strata, rows.held, by_id, columns
        )
        chosen = rows.dataset.model_copy(update={"chunks": rows.dataset.chunks[::step]})
        batches = chunk_batches(chosen)
        return [cluster.submit(task, side, refs, *more) for refs in batches]

    def sample(rows: RowSet) -> Future[Any]:
        step = -(-len(rows.dataset.chunks) // _SAMPLED_CHUNKS)
        return cluster.submit(_joined, each(_keys, rows, step=step), _SAMPLED_ROWS)

    def count() -> list[Overlap]:
        sets = [cluster.submit(_joined, each(_keys, rows), None) for rows in scored.values()]
        samples = list(map(sample, trained))
        wanted = cluster.submit(_distinct, [*sets, *samples])
        found = [cluster.submit(_added, wanted, each(_look_up, rows, wanted)) for rows in trained]
        tasks = [cluster.submit(_tally, keys, wanted, found, samples, by_id) for keys in sets]
        return cluster.gather(tasks, "Comparing rows")

    return dict(zip(scored, cluster.retrying(count), strict=True))


def _comparable(words: pa.Array, column: Column) -> pa.Array:
    """Return one spelling for text that training and scoring may have stored in two."""
    if column.role in ("id", "group") and pc.match_substring_regex(words, dates.ISO).true_count:
        with suppress(cells.BadCell):
            return pc.coalesce(cells.as_text(dates.parse(words, None)), respelled(words))
    return respelled(words)


def _keys(side: _Side, refs: list[ChunkRef]) -> U64:
    return np.hstack([_chunk_keys(side, ref) for ref in refs])


def _chunk_keys(side: _Side, ref: ChunkRef) -> U64:
    """Return the row keys and the group keys of the side's rows in one chunk, as two rows."""
    schema = side.schema
    chunk = read_chunk(side.store, ref, schema)
    mine = sides(chunk, schema, side.split, side.strata)[side.held]
    ids = sorted(schema.positions("id"), key=lambda at: schema.columns[at].name)
    content = [*schema.positions("feature"), *schema.positions("label")]
    if side.columns is not None:
        places = {column: at for at, column in enumerate(schema.columns)}
        content = [places[column] for column in side.columns]
    named = ids if side.by_id else content
    used, stored = {*named, *schema.positions("group")}, chunk.vocabularies
    words = {at: _comparable(stored[at], schema.columns[at]) for at in used & stored.keys()}
    chunk, keys = replace(chunk, vocabularies=words), np.full((2, ref.rows), _NO_KEY, np.uint64)
    if side.by_id:
        has_id = np.logical_or.reduce([chunk.codes(at) >= 0 for at in ids])
        keys[0, has_id] = column_hashes(chunk, schema, ids)[has_id]
    else:
        keys[0] = content_hashes(chunk, schema, named)
    for at in schema.positions("group"):
        (name,) = hash_text(pa.array([schema.columns[at].name]))
        keys[1] = hashing.draw(column_hashes(chunk, schema, [at]), int(name))
    return keys[:, mine]


def _joined(parts: list[U64], most: int | None) -> U64:
    keys = np.hstack(parts)
    return keys[:, :: keys.shape[1] // most + 1].copy() if most else keys


def _distinct(sets: list[U64]) -> U64:
    return np.unique(np.hstack(sets))


def _look_up(side: _Side, refs: list[ChunkRef], wanted: U64) -> tuple[I64, I64]:
    """Return which of the `wanted` keys the chunks' rows have, and how often."""
    keys, counts = np.unique(_keys(side, refs), return_counts=True)
    places = np.searchsorted(wanted, keys) % len(wanted)
    hit = (wanted[places] == keys) & (keys != _NO_KEY)
    return places[hit], counts[hit]


def _added(wanted: U64, hits: list[tuple[I64, I64]]) -> I64:
    total = np.zeros(len(wanted), np.int64)
    for places, counts in hits:
        total[places] += counts
    return total


def _tally(keys: U64, wanted: U64, found: list[I64], samples: list[U64], by_id: bool) -> Overlap:
    places = np.searchsorted(wanted, keys)
    own, *inherited = (counts[places] > 0 for counts in found)
    rows, groups = np.logical_or.reduce([own, *inherited])
    repeated = [
        (counts[np.searchsorted(wanted, sample[0])] > 1).mean()
        for counts, sample in zip(found, samples, strict=True)
        if sample.size
    ]
    return Overlap(
        rows=int(rows.sum()),
        of=len(rows),
        by="id" if by_id else "content",
        parent_rows=int((rows & ~own[0]).sum()) if inherited else None,
        group_rows=int(groups.sum()) if (keys[1] != _NO_KEY).any() else None,
        repeated=None if by_id else round(1 - math.prod(1 - float(r) for r in repeated), 6),
        without_id=int((keys[0] == _NO_KEY).sum()) or None,
    )
