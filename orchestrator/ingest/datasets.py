"""Ingesting a source: its files or its frame become a dataset in the store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from distributed import Future

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.worker_checks import check_sources
from orchestrator.errors import InputError
from orchestrator.events import Progress
from orchestrator.ingest import shuffle
from orchestrator.ingest.batching import batched, chunk_batches, likely_cells, spread
from orchestrator.ingest.shuffle import LabelCounts, SourceSpill, Spill, Spilled
from orchestrator.ingest.sources import (
    Surveyed,
    parsed_once,
    parts_of,
    survey_files,
    survey_frame,
    within_reach,
)
from orchestrator.records.column_types import ColumnType, Types, agreed, plain_types
from orchestrator.records.findings import Finding
from orchestrator.records.lineage import Origin, SourceFile, Upstream
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.records.workflow import Source
from orchestrator.store import memos
from orchestrator.store.chunks import read_chunk
from orchestrator.store.leases import new_spill, remove_spill
from orchestrator.store.store import Store
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.quality.findings import Quality, Report
from orchestrator.tables.readers import fingerprints
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.surveying.columns import Columns

Sorted = tuple[list[ChunkRef], LabelCounts, Report]
"""A table's chunks, its labels, and what is wrong with its columns."""

_ADDED_AT_ONCE = 32
_MOST_THREADS = 4
"""In a task, one thread reads the batches for all that encode them."""
_MOST_NARROWINGS = 4
"""Each narrowing pass makes the spilled segments about a hundred times narrower."""


@dataclass(frozen=True)
class Ingested:
    dataset: Dataset
    files: list[SourceFile] = field(default_factory=list)
    labels: LabelCounts = field(default_factory=LabelCounts)
    memo: tuple[str, list[int]] | None = None
    """The key to cache the dataset under, and the rows in each file before the filter."""
    warnings: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    """All columns of the source, also those that were not stored."""
    types: Types | None = None

    def origin(self, source: Source, upstream: list[Upstream] | None) -> Origin:
        return Origin(
            sources=self.files,
            filter=source.filter,
            upstream=upstream,
            warnings=self.warnings or None,
            findings=self.findings or None,
            types=self.types,
            missing=source.missing,
            missing_in=source.missing_in,
        )

    def note_origin(self, store: Store, source: Source, upstream: list[Upstream] | None) -> None:
        """Store the origin. An earlier one stays, with the types that this table has too."""
        earlier = store.origin(self.dataset)
        origin = earlier or self.origin(source, upstream)
        origin = origin.model_copy(update={"types": agreed([origin.types, self.types])})
        if origin != earlier:
            store.put_origin(self.dataset, origin)

    def remember(self, store: Store) -> None:
        """Cache the dataset. Do so after all checks: only a parse can name a bad cell's place."""
        if self.memo:
            key, rows = self.memo
            answer: dict[str, Any] = {"dataset": self.dataset.id, "rows": rows}
            answer |= {"warnings": self.warnings, "columns": self.columns}
            answer["findings"] = [finding.plain() for finding in self.findings]
            answer["types"] = plain_types(self.types)
            memos.remember(store, key, answer, [f"datasets/{self.dataset.id}.json"])


def ingest(
    cluster: Cluster,
    store: Store,
    set_name: str,
    source: Source,
    frame: Any,
    encoder_for: Callable[[Columns], Encoder],
    request: dict[str, Any] | None = None,
    reuse: bool = True,
) -> Ingested:
    """Store the rows of `frame`, or else of `source`, as the encoder for its columns gives them.

    `request` is all that decides the encoder. With it, files seen before are not parsed again.
    """
    if frame is None and source.dataset:
        dataset = store.dataset(source.dataset)
        origin = store.origin(dataset)
        return Ingested(dataset, types=origin.types if origin else None)
    if frame is None and not source.path:
        key = {"train": "data", "validation": "validation"}.get(set_name, f"holdouts.{set_name}")
        raise InputError(f"{key}.path is missing.")

    def sort(surveyed: Surveyed, folder: str) -> Ingested:
        encoder = encoder_for(surveyed.columns)
        how = SourceSpill(encoder.schema, store, folder, sum(surveyed.rows), encoder=encoder)
        with within_reach(cluster, surveyed.pieces, encoder.names) as pieces:
            return _sort(cluster, store, set_name, replace(surveyed, pieces=pieces), how)

    def from_frame() -> Ingested:
        surveyed = survey_frame(cluster, source, frame)
        with spill_folder(store) as folder:
            ingested = sort(surveyed, folder)
        file = SourceFile(set=set_name, location=surveyed.name, rows=surveyed.rows[0])
        return replace(ingested, files=[file])

    def from_files() -> Ingested:
        parts = parts_of(cluster, store, source)
        check_sources(cluster, parts)
        calls = [(some,) for some in spread(fingerprints.files_of(parts), cluster)]
        hashed = [*chain(*cluster.starmap(_fingerprint, calls, f"Hashing {set_name}"))]
        key = memos.memo_key("source", [fingerprints.identity(hashed), request])

        def files(rows: list[int]) -> list[SourceFile]:
            return fingerprints.records_of(set_name, hashed, dict(zip(parts, rows, strict=True)))

        known = memos.recall(store, key) if request and reuse else None
        if known:
            with suppress(InputError):
                return Ingested(
                    store.dataset(known["dataset"]),
                    files(known["rows"]),
                    warnings=known["warnings"],
                    findings=[Finding(**finding) for finding in known["findings"]],
                    columns=known["columns"],
                    types={name: ColumnType(**type) for name, type in known["types"].items()},
                )
        with spill_folder(store) as folder, parsed_once(cluster, parts) as shelved:
            surveyed = survey_files(cluster, set_name, source, shelved)
            ingested = sort(surveyed, folder)
        checks = batched(hashed, lambda _: 0, cluster)
        cluster.gather([cluster.submit(_check_unchanged, some) for some in checks])
        entry = (key, surveyed.rows) if request else None
        return replace(ingested, files=files(surveyed.rows), memo=entry)

    return cluster.retrying(from_files if frame is None else from_frame)


def _fingerprint(files: Sequence[Part]) -> list[fingerprints.Fingerprint]:
    return list(map(fingerprints.fingerprint, files))


def _check_unchanged(files: list[fingerprints.Fingerprint]) -> None:
    for file in files:
        fingerprints.check_unchanged(file)


@contextmanager
def spill_folder(store: Store) -> Iterator[str]:
    folder = new_spill()
    try:
        yield folder
    finally:
        remove_spill(store, folder)


def _sort(
    cluster: Cluster, store: Store, set_name: str, surveyed: Surveyed, how: SourceSpill
) -> Ingested:
    encoder, width = how.encoder, likely_cells(how.schema)
    tasks = batched(range(len(surveyed.pieces)), lambda at: surveyed.sizes[at] * width, cluster)
    shares = [[surveyed.pieces[at] for at in task] for task in tasks]
    if how.rows * width > shuffle.CHUNK_CELLS:  # with fewer tasks than threads, each takes several
        threads = [worker.threads for worker in cluster.workers()]
        how = replace(
            how, threads=min(max(sum(threads) // len(shares), 1), *threads, _MOST_THREADS)
        )
    if len(shares) == 1 and _suits_one_task(how.rows, encoder.schema):
        (result,) = cluster.starmap(_sort_table, [(shares[0], how)], f"Encoding {set_name}")
        cluster.listener(Progress(f"Sorting {set_name}", 1, 1))
    else:
        result = _sort_pieces(cluster, set_name, shares, how)
    chunks, labels, (warnings, findings) = result
    if not chunks:
        raise InputError(f"{surveyed.name}: no row passes the filter.")
    dataset = Dataset.of(encoder.schema, chunks)
    store.put_dataset(dataset)
    ingested = Ingested(dataset, labels=labels, warnings=warnings, findings=findings)
    return replace(ingested, columns=surveyed.columns.names, types=encoder.types)


def _suits_one_task(rows: int, schema: Schema) -> bool:
    """Tell whether there are at most two chunks to merge, so that more tasks would not pay."""
    cells = rows * (len(schema.columns) + (schema.sparse or 0))
    return schema.position("partition") is None and cells <= 2 * shuffle.CHUNK_CELLS


def _sort_table(pieces: list[tuple[Part, Any]], how: SourceSpill) -> Sorted:
    segments, labels, quality = shuffle.spill(pieces, how)
    chunks = shuffle.merge_each(shuffle.plan(segments), how)
    return chunks, labels, quality.report()


def _sort_pieces(
    cluster: Cluster, set_name: str, shares: list[list[tuple[Part, Any]]], how: SourceSpill
) -> Sorted:
    tasks = [cluster.submit(shuffle.spill, pieces, how) for pieces in shares]
    report_task = cluster.submit(Quality.report, _total_quality(cluster, tasks))
    tasks = [cluster.submit(_without_quality, task) for task in tasks]
    try:
        segments, labels = [], LabelCounts()
        for spilled, counted in cluster.gather(tasks, f"Encoding {set_name}"):
            segments += spilled
            labels.add(counted)
        chunks = merge_runs(cluster, set_name, segments, how)
        (report,) = cluster.gather([report_task])
    finally:
        for task in (*tasks, report_task):
            task.release()
    return chunks, labels, report


def merge_runs(
    cluster: Cluster, set_name: str, segments: list[shuffle.Segment], how: Spill
) -> list[ChunkRef]:
    tasks = []
    try:
        for _ in range(_MOST_NARROWINGS):
            segments, groups = shuffle.too_wide(segments)
            if not groups:
                break
            tasks = [cluster.submit(shuffle.narrow, group, how) for group in groups]
            segments += chain(*cluster.gather(tasks, f"Grouping {set_name}"))
        merges = batched(shuffle.plan(segments), lambda bucket: bucket.cells, cluster)
        tasks = [cluster.submit(shuffle.merge_each, buckets, how) for buckets in merges]
        return [*chain(*cluster.gather(tasks, f"Sorting {set_name}"))]
    finally:
        for task in tasks:
            task.release()


def _without_quality(spilled: Spilled) -> tuple[list[shuffle.Segment], LabelCounts]:
    return spilled[:2]


def _total_quality(cluster: Cluster, spills: list[Future[Any]]) -> Any:
    """Add up the spills' observations on the workers. Together they would fill the driver."""
    total: Any = Quality()
    for start in range(0, len(spills), _ADDED_AT_ONCE):
        total = cluster.submit(_add_quality, total, spills[start : start + _ADDED_AT_ONCE])
    return total


def _add_quality(earlier: Quality, spills: list[Spilled]) -> Quality:
    total = Quality()
    for observed in (earlier, *(spilled[2] for spilled in spills)):
        total.add(observed)
    return total


def _check_chunks(store: Store, refs: list[ChunkRef], schema: Schema) -> None:
    for ref in refs:
        read_chunk(store, ref, schema)


def check_chunks(cluster: Cluster, store: Store, datasets: list[Dataset]) -> None:
    def check() -> None:
        batches = [(table, refs) for table in datasets for refs in chunk_batches(table, cluster)]
        calls = [(store, refs, table.table_schema) for table, refs in batches]
        cluster.starmap(_check_chunks, calls, "Checking chunks")

    cluster.retrying(check)
