"""A sort through the store: pieces are spilled as sorted runs, and runs merge into chunks.

Nothing but descriptions passes through the driver or stays in a worker's memory.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from orchestrator.cluster.on_scheduler import token
from orchestrator.ingest import keys
from orchestrator.ingest.labels import LabelCounts
from orchestrator.records.schema import ChunkRef, Schema
from orchestrator.store.chunks import Chunk, write_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables import sparse
from orchestrator.tables.categories import factorise
from orchestrator.tables.encoder import Encoder
from orchestrator.tables.parts import Part
from orchestrator.tables.reading import read

CHUNK_CELLS = 2**21
"""Chunks hold this many cells or fewer on average. Dataset ids depend on it."""
_SEGMENT_CELLS = 2**17


@dataclass(frozen=True)
class Segment:
    """A record batch of a spilled run: rows of one partition, with routes from low to high."""

    file: str
    index: int
    partition: str
    low: int
    high: int
    rows: int
    cells: int


@dataclass(frozen=True)
class Bucket:
    """The rows of one partition whose routes share a prefix."""

    low: int
    high: int
    most_rows: int
    """For one chunk."""
    segments: list[Segment]


def spill(
    part: Part, table: pa.Table | None, encoder: Encoder, store: Folder, folder: str
) -> tuple[list[Segment], LabelCounts]:
    schema, segments, labels = encoder.schema, [], LabelCounts()
    for batch in read(part, table, encoder.source, encoder.names):
        encoded, rows = encoder.encode(batch)
        if not encoded.num_rows:
            continue
        if encoder.labels and encoder.labels.counted:
            labels.count(encoded[str(schema.positions("label")[0])], rows, part)
        size = max(_SEGMENT_CELLS * encoded.num_rows // _cells(encoded, schema), 64)
        keyed, name = keys.with_keys(encoded, schema), f"{folder}/{token()}.arrow"
        with store.create(name) as file, pa.ipc.new_file(file, keyed.schema) as writer:
            for index, (partition, rest) in enumerate(_segments(keyed, schema, size)):
                writer.write_batch(rest)
                low, high = rest["route"][0].as_py(), rest["route"][-1].as_py()
                sizes = rest.num_rows, _cells(rest, schema)
                segments.append(Segment(name, index, partition, low, high, *sizes))
    return segments, labels


def _segments(table: pa.Table, schema: Schema, size: int) -> Iterator[tuple[str, pa.RecordBatch]]:
    order = np.argsort(table["route"].to_numpy())
    partitions, bounds = [""], [0, table.num_rows]
    if (at := schema.position("partition")) is not None:
        codes, vocabulary = factorise(table[str(at)].combine_chunks().fill_null(""))
        order = order[np.argsort(codes[order], kind="stable")]
        partitions, bounds = vocabulary.to_pylist(), [0, *np.cumsum(np.bincount(codes)).tolist()]
    (ordered,) = table.take(order).combine_chunks().to_batches()
    for partition, start, stop in zip(partitions, bounds, bounds[1:], strict=False):
        for first in range(start, stop, size):
            yield partition, ordered.slice(first, min(size, stop - first))


def _cells(rows: pa.Table | pa.RecordBatch, schema: Schema) -> int:
    entries = sparse.count_entries(rows[sparse.COLUMN]) if schema.sparse else 0
    return int(rows.num_rows * len(schema.columns) + entries)


def plan(segments: Sequence[Segment]) -> list[Bucket]:
    """The buckets in canonical order. A partition's prefix length follows from its size alone."""
    partitions = defaultdict(list)
    for segment in segments:
        partitions[segment.partition].append(segment)
    buckets = []
    for _, members in sorted(partitions.items()):
        rows = sum(segment.rows for segment in members)
        usual = max(CHUNK_CELLS * rows // sum(segment.cells for segment in members), 1)
        shift = 64 - ((rows - 1) // usual).bit_length()
        prefixes = defaultdict(list)
        for segment in members:
            for prefix in range(segment.low >> shift, (segment.high >> shift) + 1):
                prefixes[prefix].append(segment)
        for prefix, overlapping in sorted(prefixes.items()):
            low, high = prefix << shift, ((prefix + 1) << shift) - 1
            buckets.append(Bucket(low, high, 2 * usual, overlapping))
    return buckets


def merge(bucket: Bucket, schema: Schema, store: Folder) -> list[ChunkRef]:
    """Write a bucket's chunks: one, unless equal keys or a large group have swollen it."""
    files = defaultdict(list)
    for segment in bucket.segments:
        files[segment.file].append(segment.index)
    batches = []
    for name, indices in files.items():
        with store.open(name) as file, pa.ipc.open_file(file) as reader:
            for batch in map(reader.get_batch, indices):
                route = batch["route"].to_numpy()
                start = np.searchsorted(route, np.uint64(bucket.low))
                batches.append(batch[start : route.searchsorted(np.uint64(bucket.high), "right")])
    table = keys.in_order(pa.Table.from_batches(batches).combine_chunks(), schema)
    if not table.num_rows:
        return []
    key = table["key"].to_numpy()
    occurrence, most = keys.occurrences(key), bucket.most_rows
    cuts = [slice(start, start + most) for start in range(0, table.num_rows, most)]
    return [
        write_chunk(store, Chunk.from_table(table[cut], key[cut], occurrence[cut], schema))
        for cut in cuts
    ]
