"""Counting a table's rows in the buckets of a reference, a batch at a time and with no labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import dask
import numpy as np

from orchestrator.cluster.cluster import Cluster, guarded
from orchestrator.cluster.in_process import InProcess
from orchestrator.events import Event, Listener, Progress, ignore
from orchestrator.exact.arrays import I64
from orchestrator.ingest.batching import Shared, spread
from orchestrator.ingest.shards import Coding
from orchestrator.predicting.features import Encoded, FeatureReader, ReadingPlan
from orchestrator.records.reference import Distribution
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Bundle
from orchestrator.tables.local import LocalSource
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.frames import is_dask
from orchestrator.tables.readers.lazy import partitions
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey
from orchestrator.training import buckets

_STAGE = "Counting"
_task: Any = dask.delayed  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    counts: Sequence[I64] = ()
    """For each feature and then each score, the rows in its buckets."""

    def __add__(self, other: "Tally") -> "Tally":
        if not (self.rows and other.rows):
            return self if self.rows else other
        return Tally(self.rows + other.rows, list(map(np.add, self.counts, other.counts)))


@dataclass(frozen=True)
class Counter(Shared):
    bundle: Bundle
    coding: Coding
    features: list[Distribution]
    scores: list[Distribution]
    source: Source
    threads: int

    @cached_property
    def _reader(self) -> FeatureReader:
        manifest = self.bundle.manifest
        schema = manifest.result.inputs.dataset.table_schema.only("feature", "base_margin")
        return FeatureReader(manifest, schema, self.coding.categories)

    @cached_property
    def _reading(self) -> Source:
        """The table's own filter applies. That of training may name the label, or a past month."""
        unfiltered = self._reader.source_to_read(self.source.model_copy(update={"filter": None}))
        filtered = unfiltered.model_copy(update={"filter": self.source.filter})
        return filtered.used_for(predicting=False)  # a blank line or a footer is no row

    def count(self, cluster: Cluster, frame: Any) -> Tally:
        """Count `frame`, or else the source. Dask's blocks and files go to any workers."""
        if is_dask(frame):
            count = partial(_task(guarded), Counter._of_table, _task(self, traverse=False))
            tasks = [count(block, ignore) for block in partitions(frame)]
            parts = cluster.retrying(lambda: cluster.gather(cluster.compute(tasks), _STAGE))
            return sum(parts, Tally())
        if frame is not None or self.source.query or isinstance(cluster, InProcess):
            return self._of_table(frame, cluster.listener)
        return cluster.retrying(partial(self._of_files, cluster))

    def _of_table(self, frame: Any, listener: Listener) -> Tally:
        local = LocalSource(self._reading, frame)
        plan = self._plan(local.columns, listener)
        return self._of_batches(plan, local.batches(plan.names), local.rows, listener)

    def _of_files(self, cluster: Cluster) -> Tally:
        reading = self._reading
        files = list_files(reading.path or [], reading)
        surveys = cluster.starmap(survey, [(part, None, reading) for part in files])
        plan = self._plan(Columns(surveys, cluster.starmap), cluster.listener)
        pieces = [piece for found in surveys if found.rows for piece in found.pieces]
        calls = [(self, plan, some) for some in spread(pieces, cluster)]
        return sum(cluster.starmap(Counter._of_pieces, calls, _STAGE), Tally())

    def _of_pieces(self, plan: ReadingPlan, pieces: Sequence[Part]) -> Tally:
        batches = (b for piece in pieces for b in read(piece, None, self._reading, plan.names))
        return self._of_batches(plan, batches, 0, ignore)

    def _plan(self, columns: Columns, listener: Listener) -> ReadingPlan:
        return replace(self._reader.plan(self._reading, columns, listener), ids={})

    def _of_batches(
        self, plan: ReadingPlan, batches: Iterable[Batch], rows: int, listener: Listener
    ) -> Tally:
        def progress_alone(event: Event) -> None:  # the result has the unseen categories
            if isinstance(event, Progress):
                listener(replace(event, stage=_STAGE))

        encoded = self._reader.of_batches(plan, batches, rows, progress_alone)
        filled = (batch for batch in encoded if batch.features.shape[0])
        return sum(map(self._of_batch, filled), Tally())

    def _of_batch(self, batch: Encoded) -> Tally:
        rows, unseen = batch.features.shape[0], batch.unseen
        columns = buckets.present_values(batch.features, [f.position for f in self.features])
        counts = [
            buckets.count_feature(feature, values, rows, unseen.get(name, 0))
            for feature, name, values in zip(self.features, self._names, columns, strict=True)
        ]
        scores = self._score(batch.features, batch.base_margin).T
        counts += [buckets.count_between(scores[s.position], s.cuts or []) for s in self.scores]
        return Tally(rows, counts)

    @cached_property
    def _names(self) -> list[str]:
        features = self.bundle.manifest.result.inputs.dataset.table_schema.features
        return [features[feature.position].name for feature in self.features]

    @cached_property
    def _score(self) -> buckets.Scorer:
        result = self.bundle.manifest.result
        return buckets.scorer(result, self.bundle.model, self.coding, self.threads)
