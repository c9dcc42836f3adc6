"""Having a cluster's workers write a folder of predictions. `predicting/` knows no cluster."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.in_process import InProcess
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.worker_checks import check_sources, inspect_workers
from orchestrator.errors import InputError
from orchestrator.ingest.sources import (
    Surveyed,
    parsed_once,
    survey_files,
    survey_frame,
    within_reach,
)
from orchestrator.predicting.folders import Drafts, PartWriter, drafting, earlier_parts, write_part
from orchestrator.predicting.predictor import BatchPredictor
from orchestrator.records.locations import Location, absolute, join
from orchestrator.records.workflow import Source
from orchestrator.runs.saving import refuse_inputs
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.frames import is_dask
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.values.categories import unseen_notice


def predict_into(
    out: Location,
    predictor: BatchPredictor,
    source: Source,
    frame: Any,
    placement: Placement,
    recorded: Iterable[str],
) -> int:
    """Write the predictions of `frame`, or else of the files of `source`. Return their number.

    Neither these files nor the `recorded` ones of the run are replaced.
    """
    if source.query:
        raise InputError("Only the driver reads a query. Write it to a .parquet or .csv file.")
    reading = predictor.reader.source_to_read(source)
    files = list_files(reading.path or [], reading) if frame is None else []
    folder = Folder(absolute(out))
    earlier = set(earlier_parts(folder))
    for file in [*recorded, *(part.location for part in files)]:
        name = file.rpartition("/")[2]
        if name in earlier:
            refuse_inputs(join(folder.location, name), [file])
    with connect(placement, predictor.listener, in_process=not is_dask(frame)) as cluster:

        def attempt() -> int:
            if not isinstance(cluster, InProcess):
                inspect_workers(cluster, cluster.workers())
            with drafting(folder) as drafts, parsed_once(cluster, files) as parts:
                if parts:
                    check_sources(cluster, parts)
                    table = survey_files(cluster, "the rows", reading, parts)
                else:
                    table = survey_frame(cluster, reading, frame)
                if not table.pieces:  # one file still says what the columns are
                    table = replace(table, pieces=[(Part(table.name, "memory"), pa.table({}))])
                _write_parts(cluster, predictor, reading, table, drafts)
                drafts.publish(len(table.pieces))
            return sum(table.rows)

        return cluster.retrying(attempt)


def _write_parts(
    cluster: Cluster, predictor: BatchPredictor, reading: Source, table: Surveyed, drafts: Drafts
) -> None:
    plan = predictor.reader.plan(reading, table.columns, predictor.listener, predictor.options)
    workers = cluster.workers()
    at_once = -(-len(table.pieces) // len(workers))
    threads = max(min(worker.threads for worker in workers) // at_once, 1)
    rows = sum(table.rows) // len(workers)
    writer = cluster.scatter(
        PartWriter(predictor.model, predictor.options, plan, drafts, rows, threads)
    )
    with within_reach(cluster, table.pieces, plan.names) as pieces:
        calls = [(writer, number, *piece) for number, piece in enumerate(pieces)]
        unseen = sum(cluster.starmap(write_part, calls, "Predicting"), Counter[str]())
    for name, count in unseen.items():
        cluster.notify(unseen_notice(name, count))
