"""Listing a source's parts, and surveying them on the cluster for the kind of each column."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import dask
import pyarrow as pa
from dask.system import CPU_COUNT
from distributed import Future, futures_of

from orchestrator.cluster.cluster import Cluster, guarded
from orchestrator.errors import InputError, OrchestratorError, StoreError, first_line, is_outage
from orchestrator.ingest.batching import spread
from orchestrator.records.locations import join, without_secrets
from orchestrator.records.workflow import Source, Use
from orchestrator.store.leases import new_spill, remove_spill
from orchestrator.store.store import Store
from orchestrator.tables.readers import frames, lazy, sql
from orchestrator.tables.readers.kept import keep, new_shelf, on_threads, shelved
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.readers.threads import in_threads
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import Survey, refuse_empty, survey, survey_each

_WITH_ITS_TASK = 2**22
"""A table of up to this many bytes travels with its task, which saves a round trip."""
_DRIVER_THREADS = min(CPU_COUNT, 8)

Piece = tuple[Part, "Future[Any] | pa.Table | None"]
"""A piece to read. One that is not a file has its table, here or on a worker."""


@dataclass(frozen=True)
class Surveyed:
    name: str
    columns: Columns
    pieces: Sequence[Piece]
    rows: list[int]
    """The number of rows in each file, or in the one frame."""
    sizes: list[int]
    """The number of rows in each piece."""


@dataclass(frozen=True)
class Computed:
    """A Dask table whose blocks lie on the workers, as Arrow tables."""

    name: str
    tables: list[Future[Any]]


def parsed_once(cluster: Cluster, parts: list[Part]) -> AbstractContextManager[list[Part]]:
    """Yield the parts so that their survey keeps what it parses, if all workers can reach that."""
    return shelved(parts) if cluster.is_here else nullcontext(parts)


def survey_files(cluster: Cluster, set_name: str, source: Source, parts: list[Part]) -> Surveyed:
    threads = [worker.threads for worker in cluster.workers()]
    each = -(-sum(threads) // len(parts))
    parts = on_threads(parts, each if cluster.is_here else min(each, *threads))
    calls = [(some, source) for some in spread(parts, cluster)]
    surveys = [*chain(*cluster.starmap(survey_each, calls, f"Surveying {set_name}"))]
    name = parts[0].name + (f" and {len(parts) - 1} more file(s)" if parts[1:] else "")
    name = parts[0].whole.name if parts[0].whole else name
    if not source.use.predicting:
        refuse_empty(name, surveys)
    pieces = [(piece, None) for result in surveys if result.rows for piece in result.pieces]
    rows = [result.rows for result in surveys]
    return Surveyed(name, Columns(surveys, cluster.starmap), pieces, rows, _sizes(surveys))


def _sizes(surveys: list[Survey]) -> list[int]:
    sizes = []
    for result in filter(lambda result: result.rows, surveys):
        starts = [piece.first_row - result.pieces[0].first_row for piece in result.pieces]
        sizes += [stop - start for start, stop in pairwise([*starts, result.rows])]
    return sizes


def survey_frame(cluster: Cluster, source: Source, frame: Any) -> Surveyed:
    if frames.is_dask(frame):
        (frame,) = compute_together(cluster, [frame], source.use)
    if isinstance(frame, Computed):
        name, tables = frame.name, frame.tables
        surveys = cluster.starmap(_survey_block, [(name, table, source) for table in tables])
    else:
        name = frames.frame_name(frame)
        slices = frames.slices(frames.to_arrow(frame, name), name)
        surveys = list(in_threads(lambda one: survey(*one, source), slices, _DRIVER_THREADS))
        tables = [table for _, table in slices]
    if not source.use.predicting:
        refuse_empty(name, surveys)
    pieces, rows = [], 0
    for result, table in zip(surveys, tables, strict=True):
        result.pieces = [replace(result.part, first_row=rows)]
        if result.table is None:
            result.table = table
        if result.rows:
            pieces.append((result.pieces[0], table))
        rows += result.rows
    columns = Columns(surveys, cluster.starmap) if isinstance(frame, Computed) else Columns(surveys)
    return Surveyed(name, columns, pieces, [rows], _sizes(surveys))


def _survey_block(name: str, table: pa.Table, source: Source) -> Survey:
    """Survey a Dask table's block. Its rows stay on the worker."""
    return replace(survey(Part(name, "memory"), table, source), table=None)


@contextmanager
def within_reach(
    cluster: Cluster, pieces: Sequence[Piece], names: list[str]
) -> Iterator[list[Piece]]:
    """Yield the pieces as workers can get them. Of a large table here, they get only `names`."""
    large = {
        at: Batch(part, _with_only(table, names), part.first_row)
        for at, (part, table) in enumerate(pieces)
        if isinstance(table, pa.Table) and table.get_total_buffer_size() > _WITH_ITS_TASK
    }
    cluster.workers()
    with new_shelf(bool(large) and cluster.is_here) as shelf:
        offered = (
            replace(batch, part=replace(batch.part, shelf=shelf)) for batch in large.values()
        )
        reached = list(pieces)
        for at, piece in zip(large, in_threads(keep, offered, _DRIVER_THREADS), strict=True):
            reached[at] = piece, None if piece.kept else cluster.scatter(large[at].table)
        yield reached


def _with_only(table: pa.Table, names: list[str]) -> pa.Table:
    wanted = {name.casefold() for name in names}
    return table.select([at for at, n in enumerate(table.schema.names) if n.casefold() in wanted])


def compute_together(
    cluster: Cluster, dask_tables: Sequence[Any], use: Use | None = None
) -> list[Computed]:
    """Compute Dask tables in one graph, so that any step that they share runs once.

    A shuffle that ran again would put the rows in another order. The loss of a worker can cause
    that too, so it interrupts the whole computation.
    """
    convert = dask.delayed(guarded, pure=False)  # type: ignore[attr-defined]
    names = [frames.frame_name(frame) for frame in dask_tables]
    present = [worker.address for worker in cluster.workers()]
    tables: list[Future[Any]] = []
    try:
        cut = lazy.partitions_of_all(dask_tables, use)
        named = list(zip(names, cut, strict=True))
        tasks = [convert(frames.to_arrow, block, name) for name, some in named for block in some]
        tables = cluster.compute(tasks)
        cluster.gather([cluster.submit(len, table) for table in tables], f"Computing {names[0]}")
        if len(dask_tables) > 1 or isinstance(dask_tables[0], frames.Joined):
            cluster.check(present)
    except OrchestratorError:
        for table in tables:
            table.release()
        _refuse_other_clusters(cluster, dask_tables)
        raise
    except Exception as error:  # the frame's graph is the user's code
        message = f"{names[0]} cannot be computed: {without_secrets(first_line(error))}."
        if is_outage(error):
            raise StoreError(message) from None
        raise InputError(
            f"{message} If it lives on a cluster, pass that cluster's client."
        ) from error
    left = iter(tables)
    return [Computed(name, [next(left) for _ in blocks]) for name, blocks in named]


def _refuse_other_clusters(cluster: Cluster, dask_tables: Sequence[Any]) -> None:
    """To the scheduler, what was persisted on another cluster looks like data that was lost."""
    features = [t.features if isinstance(t, frames.Joined) else t for t in dask_tables]
    clients: set[Any] = {cluster.client, *(future.client for future in futures_of(features))}
    if len({client.scheduler.address for client in clients if client and client.scheduler}) > 1:
        raise InputError("The Dask table is persisted on another cluster. Pass its client=.")


def parts_of(cluster: Cluster, store: Store, source: Source) -> list[Part]:
    """Return the source's parts. Those of a table or a query stay the same while `cluster` lasts.

    A query runs on the driver, and its rows wait for the workers in the store.
    """
    key = repr((store.location, source.path, source.query, source.version, source.schema_id))
    key += repr((source.missing, source.missing_in, source.use.released))
    if key in cluster.snapshots:
        return cluster.snapshots[key]
    if source.query:
        folder = new_spill()
        cluster.at_exit.callback(remove_spill, store, folder)
        parts = sql.spool(
            source, join(store.location, folder), lambda name: store.create(f"{folder}/{name}")
        )
    else:
        parts = list_files(source.path or [], source)
    if parts[0].whole:
        cluster.snapshots[key] = parts
    return parts
