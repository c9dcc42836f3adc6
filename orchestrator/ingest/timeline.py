"""Cutting a table into stretches of about equal rows, by the values of one column."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import InputError, quoted
from orchestrator.exact import hashing
from orchestrator.ingest.batching import chunk_batches
from orchestrator.ingest.bins import bin_starts
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.records.workflow import Reading
from orchestrator.store.chunks import read_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding import cells

_SAMPLE = 2**18


def _sample(store: Folder, refs: list[ChunkRef], schema: Schema, at: int, share: float) -> pa.Array:
    texts = []
    for chunk in (read_chunk(store, ref, schema) for ref in refs):
        codes = chunk.codes(at)[hashing.below(hashing.draw(chunk.identities, hashing.BINS), share)]
        texts.append(chunk.vocabularies[at].take(codes[codes >= 0]))
    return pa.concat_arrays(texts)


def later_starts(
    cluster: Cluster, store: Folder, dataset: Dataset, name: str, stretches: int
) -> list[bool | int | float | str]:
    """Return the first value of each stretch but the first. Equal values stay together."""
    schema, share = dataset.table_schema, _SAMPLE / dataset.rows
    at = schema.text_position(name)

    def sample() -> pa.Array:
        batches = chunk_batches(dataset)
        tasks = [cluster.submit(_sample, store, refs, schema, at, share) for refs in batches]
        return pa.concat_arrays(cluster.gather(tasks))

    text, kind = cluster.retrying(sample), schema.columns[at].kind
    values = text
    with suppress(cells.BadCell):
        values = cells.parse(text, "number" if kind == "category" else kind, Reading())
    if values is text:
        cluster.notify(f"Column {quoted(name)} is text, so it is put in alphabetical order.")
    ranks = np.asarray(pc.rank(values, tiebreaker="dense"))
    _, firsts, counts = np.unique(ranks, return_index=True, return_counts=True)
    if len(firsts) < stretches:
        raise InputError(
            f"{stretches - 1} forward folds need {stretches} distinct values, "
            f"and column {quoted(name)} has {len(firsts)}."
        )
    rows = firsts[bin_starts(np.cumsum(counts), stretches)[1:-1]]
    return list((text if kind == "time" else values).take(rows).to_pylist())
