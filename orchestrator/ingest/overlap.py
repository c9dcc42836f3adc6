"""Counting, on the workers, the scored rows that were also trained on.

Each row has two 64-bit keys: one for its id or its content, and one for its group. The keys of the
scored rows are gathered on a worker, and each chunk of training rows is looked up in them.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.cluster.cluster import Cluster
from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64
from orchestrator.ingest.batching import Shared, chunk_batches
from orchestrator.ingest.keys import column_hashes, content_hashes, hash_text
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.splits import Strata, sides
from orchestrator.records.lineage import Overlap
from orchestrator.records.schema import ChunkRef, Column, Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.values import cells, dates
from orchestrator.tables.values.categories import respelled

_STAGE = "Comparing rows"
_NO_KEY = 0
_SAMPLED_CHUNKS, _SAMPLED_ROWS = 4, 2**14


@dataclass(frozen=True)
class _Table(Shared):
    """What a task needs of a table and its split. That leaves out its long list of chunks."""

    store: Folder
    schema: Schema
    split: Split | None
    strata: Strata | None
    by_id: bool
    columns: Sequence[Column] | None


_Keys = list[tuple[U64, U64]]
"""For each chunk of a batch, the keys of its training rows and of its held-out rows."""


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

    sets = [*scored.values()]

    def count() -> list[Overlap]:
        batches = {r.dataset.id: chunk_batches(r.dataset, cluster) for r in (*sets, *trained)}
        question = trained, sets, batches, by_id, columns
        if any(len(some) > 1 for some in batches.values()):
            return cluster.gather(_overlaps(cluster.submit, *question), _STAGE)
        return cluster.starmap(_overlaps, [(operator.call, *question)], _STAGE)[0]

    return dict(zip(scored, cluster.retrying(count), strict=True))


def _overlaps(
    submit: Callable[..., Any],
    trained: Sequence[RowSet],
    scored: Sequence[RowSet],
    batches: Mapping[str, list[list[ChunkRef]]],
    by_id: bool,
    columns: Sequence[Column] | None,
) -> list[Any]:
    """Give each step to `submit`, which starts a task, or for small tables just takes the step."""
    keys: dict[tuple[str, Split | None], list[Any]] = {}
    for rows in (*scored, *trained):  # the two sides of a split share one pass
        name = (rows.dataset.id, rows.split)
        if name not in keys:
            schema = rows.dataset.table_schema
            table = _Table(rows.store, schema, rows.split, rows.strata, by_id, columns)
            keys[name] = [submit(_keys, table, refs) for refs in batches[rows.dataset.id]]

    def gathered(rows: RowSet, step: int = 1, most: int | None = None) -> Any:
        """Bring together the keys in every `step`-th chunk."""
        parts, first, id = [], 0, rows.dataset.id
        for batch, refs in zip(keys[id, rows.split], batches[id], strict=True):
            start = -first % step
            if start < len(refs):
                parts.append(submit(_of_side, batch, rows.held, start, step))
            first += len(refs)
        return submit(_joined, parts, most)

    def sample(rows: RowSet) -> Any:
        return gathered(rows, -(-len(rows.dataset.chunks) // _SAMPLED_CHUNKS), _SAMPLED_ROWS)

    def looked_up(rows: RowSet) -> Any:
        of_table = keys[rows.dataset.id, rows.split]
        hits = [submit(_look_up, batch, rows.held, sought) for batch in of_table]
        return submit(_total_hits, sought, hits)

    sets = [gathered(rows) for rows in scored]
    samples = [sample(rows) for rows in trained]
    sought = submit(_distinct, [*sets, *samples])
    counts = list(map(looked_up, trained))
    keys.clear()  # a batch's keys then go as soon as they have been looked up
    return [submit(_tally, scored_keys, sought, counts, samples, by_id) for scored_keys in sets]


def _comparable(words: pa.Array, column: Column) -> pa.Array:
    """Return one spelling for text that training and scoring may have stored in two."""
    if column.role in ("id", "group") and pc.match_substring_regex(words, dates.ISO).true_count:
        with suppress(cells.BadCell):
            return pc.coalesce(cells.as_text(dates.parse(words, None)), respelled(words))
    return respelled(words)


def _keys(table: _Table, refs: list[ChunkRef]) -> _Keys:
    return [_chunk_keys(table, ref) for ref in refs]


def _chunk_keys(table: _Table, ref: ChunkRef) -> tuple[U64, U64]:
    """Return the row keys and the group keys, as two rows, for each side of the split."""
    schema = table.schema
    chunk = read_chunk(table.store, ref, schema)
    training, held = sides(chunk, schema, table.split, table.strata)
    ids = sorted(schema.positions("id"), key=lambda at: schema.columns[at].name)
    content = [*schema.positions("feature"), *schema.positions("label")]
    if table.columns is not None:
        places = {column: at for at, column in enumerate(schema.columns)}
        content = [places[column] for column in table.columns]
    named = ids if table.by_id else content
    used = {*named, *schema.positions("group")}
    stored = chunk.vocabularies
    words = {at: _comparable(stored[at], schema.columns[at]) for at in used & stored.keys()}
    chunk = replace(chunk, vocabularies=words)
    keys = np.full((2, ref.rows), _NO_KEY, np.uint64)
    if table.by_id:
        has_id = np.logical_or.reduce([chunk.codes(at) >= 0 for at in ids])
        keys[0, has_id] = column_hashes(chunk, schema, ids)[has_id]
    else:
        keys[0] = content_hashes(chunk, schema, named)
    for at in schema.positions("group"):
        (name,) = hash_text(pa.array([schema.columns[at].name]))
        keys[1] = hashing.draw(column_hashes(chunk, schema, [at]), int(name))
    return keys.compress(training, axis=1), keys.compress(held, axis=1)


def _of_side(keys: _Keys, held: bool, start: int = 0, step: int = 1) -> U64:
    return np.hstack([both[held] for both in keys[start::step]])


def _joined(parts: list[U64], most: int | None) -> U64:
    keys = np.hstack(parts)
    return keys[:, :: keys.shape[1] // most + 1].copy() if most else keys


def _distinct(sets: list[U64]) -> U64:
    keys = np.sort(np.hstack(sets), axis=None)  # np.unique would hash them, at 20 times the cost
    distinct: U64 = keys[np.r_[True, keys[1:] != keys[:-1]]]
    return distinct


def _look_up(batch: _Keys, held: bool, sought: U64) -> tuple[I64, I64]:
    """Return which of the `sought` keys the chunks' rows have, and how often."""
    keys, counts = np.unique(_of_side(batch, held), return_counts=True)
    places = np.searchsorted(sought, keys) % len(sought)
    hit = (sought[places] == keys) & (keys != _NO_KEY)
    return places[hit], counts[hit]


def _total_hits(sought: U64, hits: list[tuple[I64, I64]]) -> I64:
    total = np.zeros(len(sought), np.int64)
    for places, counts in hits:
        total[places] += counts
    return total


def _tally(
    keys: U64, sought: U64, trained_counts: list[I64], samples: list[U64], by_id: bool
) -> Overlap:
    places = np.searchsorted(sought, np.sort(keys))  # in order, they are found much faster
    in_run, *inherited = (counts[places] > 0 for counts in trained_counts)
    rows, groups = np.logical_or.reduce([in_run, *inherited])
    repeated = [
        (counts[np.searchsorted(sought, sample[0])] > 1).mean()
        for counts, sample in zip(trained_counts, samples, strict=True)
        if sample.size
    ]
    return Overlap(
        rows=int(rows.sum()),
        of=len(rows),
        by="id" if by_id else "content",
        parent_rows=int((rows & ~in_run[0]).sum()) if inherited else None,
        group_rows=int(groups.sum()) if (keys[1] != _NO_KEY).any() else None,
        repeated=None if by_id else round(1 - math.prod(1 - float(r) for r in repeated), 6),
        without_id=int((keys[0] == _NO_KEY).sum()) or None,
    )
