"""A sort through the store: pieces are spilled as runs, and runs merge into chunks.

Nothing but descriptions passes through the driver or stays in a worker's memory. A run is cut by
the prefix of its rows' routes, into a segment for each merge, up to about 128. Where there are many
more merges, segments are first gathered into narrower runs, so that no merge has to open every run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from secrets import token_hex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.compat.allocators import release_arrow_memory
from orchestrator.exact.arrays import I64, U64
from orchestrator.ingest import keys
from orchestrator.ingest.batching import Shared
from orchestrator.records.classes import MAX_CLASSES, LabelValue
from orchestrator.records.schema import ChunkRef, Schema
from orchestrator.store.chunks import Chunk, write_chunk
from orchestrator.store.folder import Folder
from orchestrator.tables.encoding import packed
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.quality.findings import Quality
from orchestrator.tables.readers.formats import read_each
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.readers.threads import in_threads
from orchestrator.tables.values import sparse
from orchestrator.tables.values.categories import factorise

CHUNK_CELLS = 2**21
"""Chunks hold this many cells or fewer on average. Dataset ids depend on it."""
_MERGE_BITS, _FEWEST_MERGES_BITS = 2, 6
"""One merge writes the chunks of up to 2^2 prefixes, as long as that leaves 2^6 merges."""
_RUN_BYTES = 2**21
"""Batches with fewer bytes than this share a run."""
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
        coded = labels.combine_chunks().dictionary_encode()  # numbered as they first occur
        distinct, codes = coded.dictionary, coded.indices.to_numpy()
        counts = np.bincount(codes)
        firsts = np.searchsorted(
            np.maximum.accumulate(codes), np.arange(counts.size, dtype=np.int32)
        )
        for at in pc.sort_indices(distinct).to_numpy()[labels_to_keep(len(distinct))]:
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


Spilled = tuple[list[Segment], LabelCounts, Quality]


@dataclass(frozen=True)
class Spill(Shared):
    """What the tasks that sort one table have in common."""

    schema: Schema
    store: Folder
    folder: str
    rows: int
    """The table's rows, which tell how finely the merges need a run to be cut."""
    threads: int = 1
    """How many threads each task may use."""


@dataclass(frozen=True, kw_only=True)
class SourceSpill(Spill):
    encoder: Encoder


def spill(pieces: Sequence[tuple[Part, pa.Table | None]], how: SourceSpill) -> Spilled:
    source, names = how.encoder.source, how.encoder.names
    batches = read_each(pieces, source, names)
    runs = in_threads(partial(_spill_run, how=how), _for_each_run(batches), how.threads)
    segments, labels, quality = [], LabelCounts(), Quality()
    for written, counted, observed in runs:
        segments += written
        labels.add(counted)
        quality.add(observed)
    release_arrow_memory()
    return segments, labels, quality


def _for_each_run(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    some, size = [], 0
    for batch in batches:
        some.append(batch)
        size += batch.table.get_total_buffer_size()
        del batch
        if size >= _RUN_BYTES:
            yield some
            some, size = [], 0
    if some:
        yield some


def _spill_run(batches: list[Batch], how: SourceSpill) -> Spilled:
    """Write the batches as one run. The list is emptied, so that each is freed once it is used."""
    encoder, schema = how.encoder, how.schema
    tables, labels, quality = [], LabelCounts(), Quality()
    while batches:
        batch = batches.pop(0)
        exact: dict[int, pa.Array] = {}
        encoded, rows = encoder.encode(batch, exact)
        if not encoded.num_rows:
            continue
        if encoder.labels and encoder.labels.counted:
            labels.count(encoded[str(schema.positions("label")[0])], rows, batch.part)
        if encoder.training:
            quality.observe(encoder, encoded, exact)
        del batch, exact
        tables.append(keys.with_keys(encoded, schema))
        del encoded
    return write_run(packed.joined(tables), how) if tables else [], labels, quality


def write_run(table: pa.Table, how: Spill) -> list[Segment]:
    name = f"{how.folder}/{token_hex(16)}.run"
    segments, start = [], 0
    with how.store.create(name) as file:
        for partition, routes, batch in _cut(table, how.schema, how.rows):
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, batch.schema) as writer:
                writer.write_batch(batch)
            stop = start + file.write(stream.getvalue())
            low, high = int(routes[0]), int(routes[-1])
            cells = _cells(batch, how.schema)
            segments.append(Segment(name, start, stop, partition, low, high, batch.num_rows, cells))
            start = stop
    return segments


def _cut(table: pa.Table, schema: Schema, in_all: int) -> Iterator[tuple[str, U64, pa.RecordBatch]]:
    """Yield each segment's partition, routes and rows. The whole table has `in_all` rows."""
    route = table["route"].to_numpy()
    order = np.argsort(route)
    partitions, bounds = [""], [0, table.num_rows]
    at = schema.position("partition")
    if at is not None:
        codes, vocabulary = factorise(table[str(at)].combine_chunks().fill_null(""))
        order = order[np.argsort(codes[order], kind="stable")]
        partitions, bounds = vocabulary.to_pylist(), [0, *np.cumsum(np.bincount(codes)).tolist()]
    (whole,) = table.combine_chunks().to_batches()
    cells, segments = _cells(whole, schema), []
    finest = _merge_shift(_chunk_shift(in_all, _usual_rows(table.num_rows, cells)))
    for partition, (start, stop) in zip(partitions, pairwise(bounds), strict=True):
        rows = order[start:stop]
        routes = route[rows]
        bits = (len(rows) * cells // (table.num_rows * _SEGMENT_CELLS)).bit_length()
        shift = max(int(routes[-1] - routes[0]).bit_length() - bits, finest)
        segments += [(partition, routes[at], rows[at]) for at in _by_prefix(routes, shift)]
    # Each segment has its own copy of a column's dictionary.
    whole = packed.spelled(whole, most_words=table.num_rows // (2 * len(segments)))
    for partition, routes, rows in segments:
        yield partition, routes, whole.take(rows)


def _by_prefix(routes: np.ndarray, shift: int) -> list[slice]:
    prefixes = routes >> np.uint64(shift) if shift < 64 else np.zeros_like(routes)
    starts = np.flatnonzero(prefixes[1:] != prefixes[:-1]) + 1
    return [slice(*ends) for ends in pairwise([0, *starts.tolist(), len(routes)])]


def _cells(rows: pa.RecordBatch, schema: Schema) -> int:
    entries = sparse.count_entries(rows[sparse.COLUMN]) if schema.sparse else 0
    return int(rows.num_rows * len(schema.columns) + entries)


def _read(segments: Sequence[Segment], store: Folder) -> Iterator[tuple[Segment, pa.Table]]:
    """Read the segments, fetching those that lie side by side in one request."""
    stretches: list[list[Segment]] = []
    for segment in sorted(segments, key=lambda segment: (segment.file, segment.start)):
        last = stretches[-1][-1] if stretches else None
        if not last or (last.file, last.stop) != (segment.file, segment.start):
            stretches.append([])
        stretches[-1].append(segment)
    for stretch in stretches:
        first = stretch[0].start
        content = pa.py_buffer(store.read_part(stretch[0].file, first, stretch[-1].stop))
        for segment in stretch:
            stream = content[segment.start - first : segment.stop - first]
            yield segment, pa.ipc.open_stream(stream).read_all()


def _usual_rows(rows: int, cells: int) -> int:
    return max(CHUNK_CELLS * rows // cells, 1)


def _chunk_shift(rows: int, usual: int) -> int:
    return 64 - ((rows - 1) // usual).bit_length()


def _merge_shift(chunk_shift: int) -> int:
    """Return the bit above which the routes of one merge agree."""
    return chunk_shift + min(max(64 - chunk_shift - _FEWEST_MERGES_BITS, 0), _MERGE_BITS)


def _partitions(segments: Sequence[Segment]) -> Iterator[tuple[list[Segment], int, int]]:
    """Yield, for each partition in order, its segments, usual rows per chunk, and prefix shift."""
    partitions = defaultdict(list)
    for segment in segments:
        partitions[segment.partition].append(segment)
    for _, members in sorted(partitions.items()):
        rows = sum(segment.rows for segment in members)
        usual = _usual_rows(rows, sum(segment.cells for segment in members))
        yield members, usual, _chunk_shift(rows, usual)


def _prefixes(segment: Segment, shift: int) -> range:
    """Return the prefixes of the merges that need the segment."""
    shift = _merge_shift(shift)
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


def narrow(group: list[Segment], how: Spill) -> list[Segment]:
    return write_run(packed.joined([rows for _, rows in _read(group, how.store)]), how)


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


def merge_each(buckets: list[Bucket], how: Spill) -> list[ChunkRef]:
    merge_one = partial(merge, schema=how.schema, store=how.store)
    return [ref for refs in in_threads(merge_one, buckets, how.threads) for ref in refs]


def _rows_of(bucket: Bucket, store: Folder) -> pa.Table:
    tables = []
    for segment, rows in _read(bucket.segments, store):
        if len(_prefixes(segment, bucket.shift)) > 1:
            prefixes = rows["route"].to_numpy() >> np.uint64(_merge_shift(bucket.shift))
            start, stop = prefixes.searchsorted(np.array([0, 1], np.uint64) + bucket.prefix)
            tables.append(rows[start:stop])
        else:
            tables.append(rows)
    return packed.joined(tables)


def merge(bucket: Bucket, schema: Schema, store: Folder) -> list[ChunkRef]:
    """Write a chunk for each prefix, or several if equal keys or a large group have swollen it."""
    table = _rows_of(bucket, store)
    order = keys.canonical_order(table, schema)
    refs = []
    for piece in _by_prefix(table["route"].to_numpy()[order], bucket.shift) if order.size else ():
        rows = order[piece]
        key = table["key"].to_numpy()[rows]
        occurrence = keys.occurrences(key)
        most = bucket.most_rows
        for cut in (slice(start, start + most) for start in range(0, len(key), most)):
            chunk = Chunk.from_table(table.take(rows[cut]), key[cut], occurrence[cut], schema)
            refs.append(write_chunk(store, chunk))
    return refs
