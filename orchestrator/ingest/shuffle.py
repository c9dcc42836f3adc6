"""A sort through the store: pieces are spilled as runs, and runs merge into chunks.

Nothing but descriptions passes through the driver or stays in a worker's memory. A run is cut into
about 128 segments by the prefix of its rows' routes. Where there are many more merges than that,
segments are first gathered into narrower runs, so that no merge has to open every run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from secrets import token_hex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import I64
from orchestrator.ingest import keys
from orchestrator.records.classes import MAX_CLASSES, LabelValue
from orchestrator.records.schema import ChunkRef, Schema
from orchestrator.store.chunks import Chunk, write_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.quality.findings import Quality
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.values import sparse
from orchestrator.tables.values.categories import factorise

CHUNK_CELLS = 2**21
"""Chunks hold this many cells or fewer on average. Dataset ids depend on it."""
_MERGE_BITS = 1
"""One merge writes the chunks of 2 to this power prefixes."""
_SEGMENT_CELLS = 2**15
_RUN_CELLS = 2**22
_REREADS = 4
"""How often the merges may read the spilled rows before narrowing them first is cheaper."""


@dataclass(frozen=True, slots=True)
class Segment:
    """A byte range of a spilled run: rows of one partition, with routes from `low` to `high`."""

    file: str
    start: int
    stop: int
    partition: str
    low: int
    high: int
    rows: int
    cells: int


@dataclass(frozen=True)
class Bucket:
    """The input of one merge: the rows of one partition whose routes share a prefix."""

    prefix: int
    shift: int
    """Routes that agree above this bit share a chunk."""
    most_rows: int
    """The most rows that one chunk may hold."""
    segments: list[Segment]

    @property
    def cells(self) -> int:
        return sum(segment.cells for segment in self.segments)


def labels_to_keep(size: int) -> I64:
    """Pick enough of `size` sorted labels to show that there are too many, and the largest."""
    return np.union1d(np.arange(min(size, MAX_CLASSES + 1)), [size - 1])


@dataclass
class LabelCounts:
    """The distinct labels that a spill has seen, and where each first occurs."""

    counts: Counter[LabelValue] = field(default_factory=Counter)
    first: dict[LabelValue, str] = field(default_factory=dict)

    def count(self, labels: pa.ChunkedArray, rows: I64, part: Part) -> None:
        distinct = pc.unique(labels).sort()
        codes = pc.index_in(labels, distinct).to_numpy()
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        for at in labels_to_keep(len(distinct)):
            value = distinct[int(at)].as_py()
            self.counts[value] += int(counts[at])
            self.first.setdefault(value, part.place(int(rows[firsts[at]])))

    def add(self, later: "LabelCounts") -> None:
        self.counts.update(later.counts)
        self.first = later.first | self.first

    @property
    def places(self) -> dict[LabelValue, str]:
        """Where each label first occurs, rarest first, since that is the likeliest mistake."""
        rarest_first = sorted(self.counts, key=self.counts.__getitem__)
        return {value: self.first[value] for value in rarest_first}


def spill(
    part: Part, table: pa.Table | None, encoder: Encoder, store: Folder, folder: str
) -> tuple[list[Segment], LabelCounts, Quality]:
    schema = encoder.schema
    segments, labels, quality = [], LabelCounts(), Quality()
    for batch in read(part, table, encoder.source, encoder.names):
        exact: dict[int, pa.Array] = {}
        encoded, rows = encoder.encode(batch, exact)
        if not encoded.num_rows:
            continue
        if encoder.labels and encoder.labels.counted:
            labels.count(encoded[str(schema.positions("label")[0])], rows, part)
        if encoder.training:
            quality.observe(encoder, encoded, exact)
        del exact
        segments += _write_run(keys.with_keys(encoded, schema), schema, store, folder)
        del batch, encoded
        pa.default_memory_pool().release_unused()
    return segments, labels, quality


def _write_run(table: pa.Table, schema: Schema, store: Folder, folder: str) -> list[Segment]:
    name = f"{folder}/{token_hex(16)}.run"
    segments, start = [], 0
    with store.create(name) as file:
        for partition, batch in _cut(table, schema):
            content = batch.serialize()
            file.write(content)
            low, high = batch["route"][0].as_py(), batch["route"][-1].as_py()
            stop = start + content.size
            cells = _cells(batch, schema)
            segments.append(Segment(name, start, stop, partition, low, high, batch.num_rows, cells))
            start = stop
    return segments


def _cut(table: pa.Table, schema: Schema) -> Iterator[tuple[str, pa.RecordBatch]]:
    route = table["route"].to_numpy()
    order = np.argsort(route)
    partitions, bounds = [""], [0, table.num_rows]
    at = schema.position("partition")
    if at is not None:
        codes, vocabulary = factorise(table[str(at)].combine_chunks().fill_null(""))
        order = order[np.argsort(codes[order], kind="stable")]
        partitions, bounds = vocabulary.to_pylist(), [0, *np.cumsum(np.bincount(codes)).tolist()]
    (whole,) = table.combine_chunks().to_batches()
    width = _cells(whole, schema) / table.num_rows
    for partition, (start, stop) in zip(partitions, pairwise(bounds), strict=True):
        rows = order[start:stop]
        routes = route[rows]
        bits = int(len(rows) * width / _SEGMENT_CELLS).bit_length()
        shift = max(int(routes[-1] - routes[0]).bit_length() - bits, 0)
        for piece in _by_prefix(routes, shift):
            yield partition, whole.take(rows[piece])


def _by_prefix(routes: np.ndarray, shift: int) -> list[slice]:
    prefixes = routes >> np.uint64(shift) if shift < 64 else np.zeros_like(routes)
    starts = np.flatnonzero(prefixes[1:] != prefixes[:-1]) + 1
    return [slice(*ends) for ends in pairwise([0, *starts.tolist(), len(routes)])]


def _cells(rows: pa.RecordBatch, schema: Schema) -> int:
    entries = sparse.count_entries(rows[sparse.COLUMN]) if schema.sparse else 0
    return int(rows.num_rows * len(schema.columns) + entries)


def _read(segments: Sequence[Segment], schema: Schema, store: Folder) -> list[pa.RecordBatch]:
    """Read the segments, fetching those that lie side by side in one request."""
    stretches: list[list[Segment]] = []
    for segment in sorted(segments, key=lambda segment: (segment.file, segment.start)):
        last = stretches[-1][-1] if stretches else None
        if not last or (last.file, last.stop) != (segment.file, segment.start):
            stretches.append([])
        stretches[-1].append(segment)
    arrow_schema = keys.keyed_schema(schema)
    batches = []
    for stretch in stretches:
        first = stretch[0].start
        content = pa.py_buffer(store.read_part(stretch[0].file, first, stretch[-1].stop))
        batches += [
            pa.ipc.read_record_batch(content[s.start - first : s.stop - first], arrow_schema)
            for s in stretch
        ]
    return batches


def _partitions(segments: Sequence[Segment]) -> Iterator[tuple[list[Segment], int, int]]:
    """Yield, for each partition in order, its segments, usual rows per chunk, and prefix shift."""
    partitions = defaultdict(list)
    for segment in segments:
        partitions[segment.partition].append(segment)
    for _, members in sorted(partitions.items()):
        rows = sum(segment.rows for segment in members)
        usual = max(CHUNK_CELLS * rows // sum(segment.cells for segment in members), 1)
        yield members, usual, 64 - ((rows - 1) // usual).bit_length()


def _prefixes(segment: Segment, shift: int) -> range:
    """Return the prefixes of the merges that need the segment."""
    shift += _MERGE_BITS
    return range(segment.low >> shift, (segment.high >> shift) + 1)


def too_wide(segments: Sequence[Segment]) -> tuple[list[Segment], list[list[Segment]]]:
    """Return the segments that can stay, and groups of the others to rewrite as narrower runs."""
    staying: list[Segment] = []
    groups: list[list[Segment]] = []
    for members, _, shift in _partitions(segments):
        spans = {segment: len(_prefixes(segment, shift)) for segment in members}
        if sum(s.cells * (span - _REREADS) for s, span in spans.items()) <= 0:
            staying += members
            continue
        room = 0
        for segment in sorted(members, key=lambda segment: segment.low):
            if spans[segment] <= _REREADS // 2:
                staying.append(segment)
                continue
            if room <= 0:
                groups.append([])
                room = _RUN_CELLS
            groups[-1].append(segment)
            room -= segment.cells
    return staying, groups


def narrow(group: list[Segment], schema: Schema, store: Folder, folder: str) -> list[Segment]:
    return _write_run(pa.Table.from_batches(_read(group, schema, store)), schema, store, folder)


def plan(segments: Sequence[Segment]) -> list[Bucket]:
    """Return the buckets in canonical order. A partition's size alone sets its prefix length."""
    buckets = []
    for members, usual, shift in _partitions(segments):
        prefixes = defaultdict(list)
        for segment in members:
            for prefix in _prefixes(segment, shift):
                prefixes[prefix].append(segment)
        for prefix, overlapping in sorted(prefixes.items()):
            buckets.append(Bucket(prefix, shift, 2 * usual, overlapping))
    return buckets


def merge_each(buckets: list[Bucket], schema: Schema, store: Folder) -> list[ChunkRef]:
    return [ref for bucket in buckets for ref in merge(bucket, schema, store)]


def merge(bucket: Bucket, schema: Schema, store: Folder) -> list[ChunkRef]:
    """Write a chunk for each prefix, or several if equal keys or a large group have swollen it."""
    pieces = defaultdict(list)
    for batch in _read(bucket.segments, schema, store):
        route = batch["route"].to_numpy()
        for piece in _by_prefix(route, bucket.shift):
            prefix = int(route[piece.start]) >> bucket.shift
            if prefix >> _MERGE_BITS == bucket.prefix:
                pieces[prefix].append(batch[piece])
    refs = []
    for prefix in sorted(pieces):
        table = keys.in_order(pa.Table.from_batches(pieces.pop(prefix)).combine_chunks(), schema)
        key = table["key"].to_numpy()
        occurrence = keys.occurrences(key)
        most = bucket.most_rows
        for cut in (slice(start, start + most) for start in range(0, len(key), most)):
            chunk = Chunk.from_table(table[cut], key[cut], occurrence[cut], schema)
            refs.append(write_chunk(store, chunk))
    return refs
