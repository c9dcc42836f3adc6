"""From a source to a dataset in the store."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.on_scheduler import token
from orchestrator.errors import InputError, StoreError
from orchestrator.ingest import shuffle
from orchestrator.ingest.labels import LabelCounts
from orchestrator.ingest.sources import survey_source
from orchestrator.records.manifest import SourceFile
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Source
from orchestrator.store.store import Store
from orchestrator.tables.encoder import Encoder
from orchestrator.tables.survey import Columns


@dataclass(frozen=True)
class Ingested:
    dataset: Dataset
    files: list[SourceFile] = field(default_factory=list)
    labels: LabelCounts = field(default_factory=LabelCounts)


def ingest(
    cluster: Cluster,
    store: Store,
    set_name: str,
    source: Source,
    frame: Any,
    encoder_for: Callable[[Columns], Encoder],
) -> Ingested:
    """Store the rows of `frame`, or else of `source`, as the encoder for its columns gives them."""
    if frame is None and source.dataset:
        return Ingested(store.dataset(source.dataset))

    def attempt() -> Ingested:
        surveyed = survey_source(cluster, set_name, source, frame)
        encoder = encoder_for(surveyed.columns)
        folder = f"tmp/{token()}"
        tasks = [
            cluster.submit(shuffle.spill, part, table, encoder, store, folder)
            for part, table in surveyed.pieces
        ]
        try:
            segments, labels = [], LabelCounts()
            for spilled, counted in cluster.gather(tasks, f"Encoding {set_name}"):
                segments += spilled
                labels.add(counted)
            if not segments:
                raise InputError(f"{surveyed.name}: no row passes the filter.")
            tasks = [
                cluster.submit(shuffle.merge, bucket, encoder.schema, store)
                for bucket in shuffle.plan(segments, encoder.schema)
            ]
            chunks = [ref for refs in cluster.gather(tasks, f"Sorting {set_name}") for ref in refs]
        finally:
            for task in tasks:
                task.release()
            with suppress(StoreError):  # gc removes what is left
                store.remove(folder)
        dataset = Dataset.of(encoder.schema, chunks)
        store.put_dataset(dataset)
        return Ingested(dataset, surveyed.files, labels)

    return cluster.retrying(attempt)
