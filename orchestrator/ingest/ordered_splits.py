"""Splitting rows by the order of a column: at a given value, or into forward folds."""

from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError, quoted
from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, Mask
from orchestrator.ingest.batching import chunk_batches
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.records.workflow import Reading
from orchestrator.store.chunks import Chunk, read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding.filters import meets
from orchestrator.tables.values import cells

if TYPE_CHECKING:  # `rows` needs no Dask
    from orchestrator.cluster.cluster import Cluster

_SAMPLED_ROWS = 2**18


def from_start(
    chunk: Chunk,
    schema: Schema,
    name: str,
    start: bool | int | float | str | None,
    operator: Literal[">=", ">"] = ">=",
) -> Mask:
    at = schema.text_position(name)
    kind = schema.columns[at].kind
    if kind == "category" and not isinstance(start, str):
        kind = "number"  # as text, 9 would come after 10
    try:
        values = cells.parse(chunk.vocabularies[at], kind, Reading())
    except cells.BadCell as error:
        raise InputError(
            f"validation.from is a number, but in column {quoted(name)} {error.problem}."
        ) from None
    later = meets(values, kind, (name, operator, start), "validation.from")
    return np.append(later, False)[chunk.codes(at)]


def _sample_column(
    store: Folder, refs: list[ChunkRef], schema: Schema, at: int, share: float
) -> pa.Array:
    texts = []
    for chunk in (read_chunk(store, ref, schema) for ref in refs):
        codes = chunk.codes(at)[hashing.below(hashing.draw(chunk.identities, hashing.BINS), share)]
        texts.append(chunk.vocabularies[at].take(codes[codes >= 0]))
    return pa.concat_arrays(texts)


def ordered_values(
    cluster: "Cluster", store: Folder, dataset: Dataset, name: str, with_zone: bool
) -> tuple[pa.Array, I64]:
    """Return a sample's distinct values in order, spelled as split points, and the rows of each."""
    schema = dataset.table_schema
    share = _SAMPLED_ROWS / dataset.rows
    at = schema.text_position(name)
    calls = [(store, refs, schema, at, share) for refs in chunk_batches(dataset, cluster)]
    text = pa.concat_arrays(cluster.retrying(lambda: cluster.starmap(_sample_column, calls)))
    kind = schema.columns[at].kind
    values = text
    with suppress(cells.BadCell):
        values = cells.parse(text, "number" if kind == "category" else kind, Reading())
    ranks = np.asarray(pc.rank(values, tiebreaker="dense"))
    _, firsts, counts = np.unique(ranks, return_index=True, return_counts=True)
    if kind != "time":
        return values.take(firsts), counts
    if with_zone:
        return pc.strftime(values.take(firsts), "%Y-%m-%dT%H:%M:%SZ"), counts
    return text.take(firsts), counts
