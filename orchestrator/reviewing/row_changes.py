"""How the rows of two runs differ, and which recorded metrics that keeps from being compared."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from orchestrator.errors import quoted
from orchestrator.exact.arrays import U64
from orchestrator.ingest.keys import column_hashes, content_hashes
from orchestrator.records.manifest import Inputs, Result
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.results.differences import RowChanges
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder


def _positions(schema: Schema) -> dict[tuple[str, bool], int]:
    return {(column.name, column.is_text): at for at, column in enumerate(schema.columns)}


def _common(first: U64, second: U64) -> int:
    """Count the hashes that both arrays hold, matching repeated ones one to one."""
    left, left_counts = np.unique(first, return_counts=True)
    right, right_counts = np.unique(second, return_counts=True)
    _, here, there = np.intersect1d(left, right, assume_unique=True, return_indices=True)
    return int(np.minimum(left_counts[here], right_counts[there]).sum())


def row_changes(stores: Sequence[Folder], old: Dataset, new: Dataset) -> RowChanges:
    """Count the rows that were added, removed and changed. `stores` hold `old` and `new`."""
    first, second = old.table_schema, new.table_schema
    named_by = sorted(first.names("id"))
    if named_by != sorted(second.names("id")):
        named_by = []
    shared = sorted(_positions(first).keys() & _positions(second).keys())
    # A chunk's bytes mean the same only under the same schema.
    alike = set(old.chunks) & set(new.chunks) if first.columns == second.columns else set()

    def read(store: Folder, dataset: Dataset) -> tuple[U64, int]:
        schema, at = dataset.table_schema, _positions(dataset.table_schema)

        def one(ref: ChunkRef) -> U64:
            chunk = read_chunk(store, ref, schema)
            identity = column_hashes(chunk, schema, [at[name, True] for name in named_by])
            return np.stack([identity, content_hashes(chunk, schema, [at[c] for c in shared])])

        refs = [ref for ref in dataset.chunks if ref not in alike]
        with ThreadPoolExecutor(4) as pool:
            return np.hstack([np.empty((2, 0), np.uint64), *pool.map(one, refs)]), len(refs)

    (before, read_before), (after, read_after) = read(stores[0], old), read(stores[1], new)
    same = _common(before[1], after[1])
    matched = _common(before[0], after[0]) if named_by else same
    return RowChanges(
        added=after.shape[1] - matched,
        removed=before.shape[1] - matched,
        changed=matched - same if named_by else None,
        unchanged=old.rows - before.shape[1] + same,
        chunks_read=read_before + read_after,
    )


def other_rows(a: Result, b: Result, changes: Mapping[str, RowChanges]) -> dict[str, str]:
    """Return the reason for each scored set that both runs have, but with other rows.

    `changes` has each table that differs, unless its rows could not be read.
    """
    reasons = dict(_reasons(a, b, changes))
    return {name: reasons[name] for name in a.metrics if name in reasons and name in b.metrics}


def _reasons(a: Result, b: Result, changes: Mapping[str, RowChanges]) -> Iterator[tuple[str, str]]:
    def differs(name: str) -> bool:
        counts = changes.get(name)
        return counts is None or bool(counts.added or counts.removed or counts.changed)

    for name in (name for name in a.holdouts if name in b.holdouts):
        if a.holdouts[name].id != b.holdouts[name].id and differs(name):
            yield name, f"the table of holdout {quoted(name)} is not the same"
    first, second = a.inputs, b.inputs
    if first.validation and second.validation:
        if first.validation.id != second.validation.id and differs("validation"):
            yield "validation", "the validation table is not the same"
    elif first.recipe.split != second.recipe.split:
        yield "validation", "the runs set validation rows aside in different ways"
    elif _drawn_from(first) != _drawn_from(second):
        yield (
            "validation",
            "a row's side of the split follows from a hash of its id, its group or else all its "
            "stored columns, and those differ, so the split was drawn anew",
        )
    elif first.dataset.id != second.dataset.id and differs("train"):
        yield "validation", "the table that they were set aside from is not the same"


def _drawn_from(inputs: Inputs) -> object:
    """Return the columns that decide a row's side of the split, as `ingest` uses them."""
    schema, split = inputs.dataset.table_schema, inputs.recipe.split
    if split is None or split.column or split.by:
        return None
    groups = schema.names("group")
    if groups:
        return "group", groups
    ids = schema.names("id")
    if ids:
        return "id", ids
    first = {column.name: at for at, column in reversed(list(enumerate(schema.columns)))}
    hashed = (schema.columns[at] for at in sorted(first.values()))
    return [(column.name, column.is_text) for column in hashed], schema.beside
