"""Joining stored datasets into the one that their sources would have given together."""

from itertools import chain

import pyarrow as pa

from orchestrator.cluster.cluster import Cluster
from orchestrator.ingest import keys, shuffle
from orchestrator.ingest.batching import chunk_batches
from orchestrator.ingest.datasets import merge_runs, spill_folder
from orchestrator.records.schema import ChunkRef, Column, Dataset, Schema
from orchestrator.store.chunks import read_chunk
from orchestrator.store.store import Store
from orchestrator.tables.values import sparse


def places_in(stored: Schema, wanted: Schema) -> dict[Column, int | None]:
    """Return where a table stores each wanted column in the same form, in whatever role."""
    places = {(column.name, column.is_text): at for at, column in enumerate(stored.columns)}
    return {column: places.get((column.name, column.is_text)) for column in wanted.columns}


def join_datasets(cluster: Cluster, store: Store, datasets: list[Dataset]) -> Dataset:
    """Sort all their rows into a dataset with the columns of the first."""
    schema, rows = datasets[0].table_schema, sum(dataset.rows for dataset in datasets)

    def attempt() -> list[ChunkRef]:
        with spill_folder(store) as folder:
            how = shuffle.Spill(schema, store, folder, rows)
            spills = [
                (refs, dataset.table_schema, how)
                for dataset in datasets
                for refs in chunk_batches(dataset, cluster)
            ]
            segments = [*chain(*cluster.starmap(_spill, spills, "Joining rows"))]
            return merge_runs(cluster, "train", segments, how)

    joined = Dataset.of(schema, cluster.retrying(attempt))
    store.put_dataset(joined)
    return joined


def _spill(refs: list[ChunkRef], stored: Schema, how: shuffle.Spill) -> list[shuffle.Segment]:
    schema = how.schema
    places, segments = places_in(stored, schema), []
    for ref in refs:
        chunk = read_chunk(how.store, ref, stored)
        columns = {}
        for position, column in enumerate(schema.columns):
            at = places[column]
            assert at is not None
            if column.is_text:
                codes = chunk.codes(at)
                cells = chunk.vocabularies[at].take(pa.array(codes, mask=codes < 0))
            else:
                cells = pa.array(chunk.others[at] if at in chunk.others else chunk.features[:, at])
            columns[str(position)] = cells
        if schema.sparse:
            columns[sparse.COLUMN] = sparse.table_of(chunk.features)[sparse.COLUMN]
        segments += shuffle.write_run(keys.with_keys(pa.table(columns), schema), how)
    return segments
