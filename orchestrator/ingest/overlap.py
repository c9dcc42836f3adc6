"""Counting, on the workers, the scored rows that were also trained on.

Each row has a few 64-bit keys. Those of the scored rows are gathered on a worker, and each chunk of
training rows is looked up in them.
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
from orchestrator.exact.arrays import I64, U64, Mask
from orchestrator.ingest.batching import Shared, chunk_batches
from orchestrator.ingest.keys import column_hashes, hash_text
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.splits import Strata, sides
from orchestrator.records.lineage import Overlap
from orchestrator.records.schema import ChunkRef, Column, Schema
from orchestrator.records.workflow import Split
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.values import cells, dates, sparse
from orchestrator.tables.values.categories import respelled

_STAGE = "Comparing rows"
_NO_KEY = 0
_SAMPLED_ROWS = 2**15
_HALVES = ("first half", "second half")
_SHARE_OF_TWINS = 0.9
_LEAST_COPIES, _RARE = 5, 0.005
"""Fewer copies count only in a set so small that they are not rare in it."""


@dataclass(frozen=True)
class _Table(Shared):
    """What a task needs of a table and its split. That leaves out its long list of chunks."""

    store: Folder
    schema: Schema
    split: Split | None
    strata: Strata | None
    by_id: bool
    columns: Sequence[Column] | None


_Keys = dict[str, U64]
"""Some rows' keys: of the "row", which is its id or its content, its "group", and its `_HALVES`."""
_Batch = list[tuple[_Keys, _Keys]]
"""For each chunk, the keys of its training rows and of its held-out rows."""
KeysInHand = dict[tuple[str, Split | None, bool], list[Any]]
"""The futures of batches that a census has made, by dataset, split and whether they are by id."""


@dataclass(frozen=True)
class _Sought:
    keys: U64
    """Distinct and ascending."""
    prefixes: Mask
    """Which leading bits they have. That rules out most other keys without a search."""
    shift: np.uint64

    def places(self, keys: U64) -> I64:
        order = np.argsort(keys)  # in order, they are found much faster
        places = np.empty(len(keys), np.int64)
        places[order] = np.searchsorted(self.keys, keys[order])
        return places


@dataclass(frozen=True)
class _Counted:
    """The rows that the scored ones are compared with."""

    counts: I64
    """How many of them have each sought key."""
    rows: int
    sampled: int
    repeated: float
    """The share of the sampled ones that equal another."""


def count_overlap(
    cluster: Cluster,
    trained: Sequence[RowSet],
    scored: Mapping[str, RowSet],
    *,
    by_id: bool,
    columns: Sequence[Column] | None = None,
    in_hand: KeysInHand | None = None,
) -> dict[str, Overlap]:
    """Compare each `scored` set with the `trained` rows: a run's own, and then its ancestors'.

    If one of the sets is "validation", the others are compared with that too. Content is compared
    in `columns`, by default each table's features and label. Keys `in_hand` are used up.
    """
    names = [(rows.dataset.id, rows.split) for rows in trained]
    trained = [trained[names.index(name)] for name in dict.fromkeys(names)]  # the same rows once

    def count() -> list[Overlap]:
        sets = (*scored.values(), *trained)
        batches = {rows.dataset.id: chunk_batches(rows.dataset, cluster) for rows in sets}
        question = trained, scored, batches, by_id, columns
        if any(len(some) > 1 for some in batches.values()):
            return cluster.gather(_overlaps(cluster.submit, *question, in_hand or {}), _STAGE)
        return cluster.starmap(_overlaps, [(operator.call, *question, {})], _STAGE)[0]

    return dict(zip(scored, cluster.retrying(count), strict=True))


def _overlaps(
    submit: Callable[..., Any],
    trained: Sequence[RowSet],
    scored: Mapping[str, RowSet],
    batches: Mapping[str, list[list[ChunkRef]]],
    by_id: bool,
    columns: Sequence[Column] | None,
    in_hand: KeysInHand,
) -> list[Any]:
    """Give each step to `submit`, which starts a task, or for small tables just takes the step."""
    # Every scored row is gathered, and a sample of the training rows. That is taken from all
    # chunks, since equal rows are stored together.
    wanted = [(rows, 1) for rows in scored.values()]
    wanted += [(rows, rows.dataset.rows // _SAMPLED_ROWS + 1) for rows in trained]
    keys: dict[tuple[str, Split | None], list[Any]] = {}
    picked = {}
    for rows, _ in wanted:  # the two sides of a split share one pass
        name = (rows.dataset.id, rows.split)
        if name not in keys:
            schema = rows.dataset.table_schema
            table = _Table(rows.store, schema, rows.split, rows.strata, by_id, columns)
            made = in_hand.pop((*name, by_id), None)
            keys[name] = made or [submit(_keys, table, refs) for refs in batches[rows.dataset.id]]
            picks = [(r.held, step) for r, step in wanted if (r.dataset.id, r.split) == name]
            picked[name] = [submit(_pick, batch, picks) for batch in keys[name]]
    gathered = [submit(_gather, picked[r.dataset.id, r.split], r.held, step) for r, step in wanted]
    sets, samples = dict(zip(scored, gathered, strict=False)), gathered[len(scored) :]
    sought = submit(_seek, [*sets.values()], samples)

    def looked_up(rows: RowSet, sample: Any) -> Any:
        of_table = keys[rows.dataset.id, rows.split]
        hits = [submit(_look_up, batch, rows.held, sought) for batch in of_table]
        return submit(_total, sought, hits, sample)

    counted = list(map(looked_up, trained, samples))
    validation = None
    if "validation" in sets and len(sets) > 1:
        validation = submit(_count_gathered, sets["validation"], sought)
    keys.clear()  # a batch's keys then go as soon as they have been looked up
    picked.clear()
    return [
        submit(_tally, own, sought, counted, by_id, None if name == "validation" else validation)
        for name, own in sets.items()
    ]


def _comparable(words: pa.Array, column: Column) -> pa.Array:
    """Return one spelling for text that training and scoring may have stored in two."""
    if column.role in ("id", "group") and pc.match_substring_regex(words, dates.ISO).true_count:
        with suppress(cells.BadCell):
            return pc.coalesce(cells.as_text(dates.parse(words, None)), respelled(words))
    return respelled(words)


def _keys(table: _Table, refs: list[ChunkRef]) -> _Batch:
    def of_chunk(ref: ChunkRef) -> tuple[_Keys, _Keys]:
        chunk = read_chunk(table.store, ref, table.schema)
        masks = sides(chunk, table.schema, table.split, table.strata)
        return chunk_keys(chunk, table.schema, masks, table.by_id, table.columns)

    return list(map(of_chunk, refs))


def chunk_keys(
    chunk: Chunk,
    schema: Schema,
    masks: tuple[Mask, Mask],
    by_id: bool,
    columns: Sequence[Column] | None = None,
) -> tuple[_Keys, _Keys]:
    training, held = map(np.flatnonzero, masks)
    ids = sorted(schema.positions("id"), key=lambda at: schema.columns[at].name)
    content = [*schema.positions("feature"), *schema.positions("label")]
    if columns is not None:
        places = {column: at for at, column in enumerate(schema.columns)}
        content = [places[column] for column in columns]
    used = {*(ids if by_id else content), *schema.positions("group")}
    stored = chunk.vocabularies
    words = {at: _comparable(stored[at], schema.columns[at]) for at in used & stored.keys()}
    chunk = replace(chunk, vocabularies=words)
    if by_id:
        keys = {"row": column_hashes(chunk, schema, ids)}
        keys["row"][np.logical_and.reduce([chunk.codes(at) < 0 for at in ids])] = _NO_KEY
    else:
        keys = _content_keys(chunk, schema, content)
    for at in schema.positions("group"):
        (name,) = hash_text(pa.array([schema.columns[at].name]))
        keys["group"] = hashing.draw(column_hashes(chunk, schema, [at]), int(name))
    return _some(keys, training), _some(keys, held)


def _content_keys(chunk: Chunk, schema: Schema, content: list[int]) -> _Keys:
    features = [at for at in content if schema.columns[at].role == "feature"]
    if schema.sparse:
        matrix = chunk.features
        cuts = np.repeat(matrix.indptr, 2)[:-1]
        cuts[1::2] += np.diff(matrix.indptr) // 2
        halved = type(matrix)((matrix.data, matrix.indices, cuts), (len(cuts) - 1, schema.sparse))
        first, second = hash_text(sparse.table_of(halved)[0].combine_chunks()).reshape(-1, 2).T
    else:
        middle = len(features) // 2
        first = column_hashes(chunk, schema, features[:middle])
        second = column_hashes(chunk, schema, features[middle:])
    labels = column_hashes(
        chunk, schema, [at for at in content if schema.columns[at].role == "label"]
    )
    # Salts keep the kinds of key apart, since all are looked up together.
    first, second = hashing.draw(first, 1), hashing.draw(second, 2)
    row = hashing.absorb(hashing.absorb(labels, first), second)
    return {"row": row, **dict(zip(_HALVES, (first, second), strict=True))}


def _some(keys: _Keys, which: I64 | slice) -> _Keys:
    return {kind: words[which] for kind, words in keys.items()}


def _joined(parts: list[_Keys]) -> _Keys:
    return {kind: np.concatenate([part[kind] for part in parts]) for kind in parts[0]}


def _pick(batch: _Batch, picks: list[tuple[bool, int]]) -> dict[tuple[bool, int], _Keys]:
    """For each side and step, return the keys of every step-th row on that side of each chunk."""
    return {
        (held, step): _joined([_some(both[held], slice(None, None, step)) for both in batch])
        for held, step in picks
    }


def _gather(picked: list[dict[tuple[bool, int], _Keys]], held: bool, step: int) -> _Keys:
    return _joined([batch[held, step] for batch in picked])


def _thinned(keys: _Keys) -> _Keys:
    """Return the scored rows whose halves are looked up."""
    return _some(keys, slice(None, None, len(keys["row"]) // _SAMPLED_ROWS + 1))


def _seek(sets: list[_Keys], samples: list[_Keys]) -> _Sought:
    parts = [sample["row"] for sample in samples]
    for own in sets:
        parts += [_thinned(own)[kind] if kind in _HALVES else own[kind] for kind in own]
    keys = np.sort(np.concatenate(parts))  # np.unique would hash them, at 20 times the cost
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    bits = len(keys).bit_length() + 3
    prefixes, shift = np.zeros(2**bits, np.bool_), np.uint64(64 - bits)
    prefixes[keys >> shift] = True
    return _Sought(keys, prefixes, shift)


def _look_up(batch: _Batch, held: bool, sought: _Sought) -> tuple[I64, I64, int]:
    """Return which of the sought keys the rows have, how often, and the number of rows."""
    likely = [
        words.compress(sought.prefixes.take((words >> sought.shift).view(np.int64)))
        for both in batch
        for words in both[held].values()
    ]
    keys, counts = np.unique(np.concatenate(likely), return_counts=True)
    places = np.searchsorted(sought.keys, keys) % len(sought.keys)
    hit = (sought.keys[places] == keys) & (keys != _NO_KEY)
    return places[hit], counts[hit], sum(len(both[held]["row"]) for both in batch)


def _total(sought: _Sought, hits: list[tuple[I64, I64, int]], sample: _Keys) -> _Counted:
    total = np.zeros(len(sought.keys), np.int64)
    for places, counts, _ in hits:
        total[places] += counts
    repeats = total[sought.places(sample["row"])] > 1
    rows = sum(rows for _, _, rows in hits)
    return _Counted(total, rows, max(len(repeats), 1), repeats.sum() / max(len(repeats), 1))


def _count_gathered(keys: _Keys, sought: _Sought) -> _Counted:
    return _total(sought, [_look_up([(keys, keys)], True, sought)], _thinned(keys))


def _tally(
    keys: _Keys, sought: _Sought, counted: list[_Counted], by_id: bool, validation: _Counted | None
) -> Overlap:
    def found(kind: str) -> Mask:
        """Return whether each of the counted sets has each row's key. The rows are reordered."""
        places = np.searchsorted(sought.keys, np.sort(keys[kind]))
        return np.array([each.counts[places] > 0 for each in counted])

    matches = found("row")
    rows = int(matches.any(axis=0).sum())
    overlap = Overlap(
        rows=rows,
        of=len(keys["row"]),
        by="id" if by_id else "content",
        parent_rows=rows - int(matches[0].sum()) if len(counted) > 1 else None,
        group_rows=int(found("group").any(axis=0).sum()) if "group" in keys else None,
        without_id=int((keys["row"] == _NO_KEY).sum()) or None,
        in_validation=validation and _tally(keys, sought, [validation], by_id, None),
    )
    if by_id:
        return overlap
    chance = {
        "repeated": round(1 - math.prod(1 - float(each.repeated) for each in counted), 6),
        "sampled": math.ceil(round(1 / sum(1 / each.sampled for each in counted), 6)),
        "copies": _copies(_thinned(keys), sought, counted) if rows else None,
    }
    return overlap.model_copy(update=chance)


def _copies(keys: _Keys, sought: _Sought, counted: list[_Counted]) -> int | None:
    """Count the matches that are no coincidence, even if the whole table has such duplicates.

    A row has a twin if just one training row shares half of its features. Where rows meet by
    chance, twins mostly differ in the other half or in the label. Copies do not.
    """
    row, *halves = (sought.places(keys[kind]) for kind in ("row", *_HALVES))
    least, most = min(_LEAST_COPIES, _RARE * len(row)), 0
    _, distinct = np.unique(row, return_index=True)
    for each in counted:
        matches, first, second = (each.counts[places[distinct]] for places in (row, *halves))
        for half, other in ((first, second), (second, first)):
            # To agree in a half that many rows have proves nothing.
            twins = (half == 1) & (other <= each.rows / 3)
            chances = other[twins & (matches > 0)] / each.rows
            if len(chances) >= max(least, _SHARE_OF_TWINS * twins.sum()) and chances.prod() < _RARE:
                most = max(most, len(chances))
    return most or None
