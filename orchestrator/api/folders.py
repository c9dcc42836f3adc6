"""Having a cluster's workers write a folder of predictions. `predicting/` knows no cluster."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pyarrow as pa

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.in_process import InProcess
from orchestrator.cluster.placement import Placement
from orchestrator.cluster.worker_checks import check_sources, inspect_workers
from orchestrator.ingest.sources import (
    Surveyed,
    parsed_once,
    survey_files,
    survey_frame,
    within_reach,
)
from orchestrator.predicting.folders import Drafts, PartWriter, drafting, write_part
from orchestrator.predicting.predictor import BatchPredictor
from orchestrator.records.workflow import Source
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.frames import is_dask
from orchestrator.tables.readers.listing import folders_of, keys_of
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.values.categories import unseen_notice


def from_the_workers(
    folder: Folder,
    predictor: BatchPredictor,
    reading: Source,
    files: list[Part],
    frame: Any,
    placement: Placement,
) -> int:
    """Write the predictions of `files`, or else of `frame`. Return their number."""
    alone = not (is_dask(frame) or placement.client)
    with connect(placement, predictor.listener, in_process=alone) as cluster:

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
    parts = [part for part, _ in table.pieces]
    keys = _partition_keys(parts, reading, predictor)
    writer = cluster.scatter(
        PartWriter(predictor.model, predictor.options, plan, drafts, keys, rows, threads)
    )
    with within_reach(cluster, table.pieces, plan.names) as pieces:
        calls = [(writer, number, *piece) for number, piece in enumerate(pieces)]
        unseen = sum(cluster.starmap(write_part, calls, "Predicting"), Counter[str]())
    for name, count in unseen.items():
        cluster.notify(unseen_notice(name, count))
    drafts.publish([folders_of((key, dict(part.keys)[key]) for key in keys) for part in parts])


def _partition_keys(parts: list[Part], reading: Source, predictor: BatchPredictor) -> list[str]:
    """Return the columns of the input's `column=value` folders, which the output gets as well.

    One that the input's path already narrows down to a single value partitions nothing.
    """
    first, outputs = parts[0], predictor.empty_columns()
    by_part = [dict(part.keys) for part in parts]
    given = dict(keys_of((reading.path or [""])[0] + "/"))
    return [
        name
        for name, value in first.keys
        if name not in outputs
        and all(name in own for own in by_part)
        and (given.get(name) != value or any(own[name] != value for own in by_part))
    ]
