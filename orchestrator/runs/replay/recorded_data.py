"""The rows that a manifest refers to: from the store, or read again from their source."""

from collections.abc import Callable, Mapping
from typing import Any

import xgboost

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import InputError
from orchestrator.ingest.census import take_census
from orchestrator.ingest.datasets import Ingested, ingest
from orchestrator.ingest.shards import RowSet
from orchestrator.records.classes import class_list
from orchestrator.records.manifest import SourceFile
from orchestrator.records.recipe import Recipe
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import Opened
from orchestrator.runs.replay.changes import Change
from orchestrator.runs.train import labels
from orchestrator.runs.train.parent_state import ParentState
from orchestrator.runs.train.preparation import check_queries, prepare_scored
from orchestrator.store.store import Store
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.survey import Columns
from orchestrator.training.job import Job


class RecordedData:
    def __init__(
        self,
        cluster: Cluster,
        opened: Opened,
        store: Store,
        sources: Mapping[str, tuple[Source, Any]],
        workspace: Callable[[], Store],
    ) -> None:
        manifest, self._is_zip = opened.manifest, opened.is_zip
        self._cluster, self._manifest, self._store = cluster, manifest, store
        self._sources, self._workspace = sources, workspace
        self._workflow, self._inputs = manifest.provenance.workflow, manifest.result.inputs
        self.changes: list[Change] = []
        self.files: list[SourceFile] = []

    def job(self, recipe: Recipe, parent_state: ParentState | None) -> Job:
        """Bins and classes are worked out again. Nothing but the rows is taken on trust."""
        inputs, schema = self._inputs, self._inputs.dataset.layout
        rule = labels.training_rule(recipe.params, schema)
        classes = parent_state.result.model.classes if parent_state else None
        rule = labels.scoring_rule(recipe.params, schema, classes) if parent_state else rule
        store, dataset = self._training_rows(recipe, rule)
        max_bin = recipe.params["max_bin"]
        census = take_census(self._cluster, store, dataset, rule, recipe.split, max_bin)
        assert census.bins is not None
        check_queries(recipe, census)
        if parent_state is None:
            classes = class_list(census.labels, schema.label, recipe.objective, None)
            if classes and classes[-1] != recipe.positive:
                classes = class_list(census.labels, schema.label, recipe.objective, recipe.positive)
        if recipe.params.get("num_class", 0) not in (0, len(classes or ())):
            recipe = recipe.model_copy(
                update={"params": recipe.params | {"num_class": len(classes or ())}}
            )
        sets = {"train": census.training} | (
            {"validation": census.validation} if census.validation else {}
        )
        if inputs.validation:
            rule = labels.scoring_rule(recipe.params, schema, classes)
            sets["validation"] = self._validation_rows(inputs.validation, rule)
        if inputs.pinned and inputs.pinned.ranks > min(rows.most_ranks for rows in sets.values()):
            raise InputError(f"There are too few rows or groups for {inputs.pinned.ranks} ranks.")
        now = {
            "dataset": dataset,
            "validation": sets["validation"].dataset if inputs.validation else None,
            "recipe": recipe,
            "xgboost": xgboost.__version__,
            "device": self._cluster.placement.device,
        }
        expected = [entry.digest for entry in self._manifest.result.history]
        bins = parent_state.bins(census.bins) if parent_state else census.bins
        job = Job(inputs.model_copy(update=now), bins, classes, sets, expected=expected)
        return parent_state.onto(job) if parent_state else job

    def _training_rows(self, recipe: Recipe, rule: LabelRule) -> tuple[Store, Dataset]:
        recorded = self._inputs.dataset
        if "train" not in self._sources:
            return self._store, recorded
        given, frame = self._sources["train"]
        source = given.like(self._workflow.data)
        ordered_by = recipe.split.column if recipe.split else None

        def encoder_for(columns: Columns) -> Encoder:
            schema = recorded.layout
            return Encoder.of(schema, source, columns, rule, training=True, ordered_by=ordered_by)

        ingested = ingest(self._cluster, self._workspace(), "train", source, frame, encoder_for)
        self._compare("training", recorded, ingested)
        return self._workspace(), ingested.dataset

    def _validation_rows(self, recorded: Dataset, rule: LabelRule) -> RowSet:
        stored = "train" not in self._sources or self._is_stored(recorded)
        if stored and "validation" not in self._sources:
            return take_census(self._cluster, self._store, recorded, rule).training
        original = (self._workflow.validation or Source()).like(self._workflow.data)
        given, frame = self._sources.get("validation", (original, None))
        # A bundle from elsewhere does not get to choose which files or URLs are read.
        if (frame is None and not given.path) or (self._is_zip and given is original):
            raise InputError("The validation table is not in the store. Give it too.")
        schema = self._inputs.dataset.layout
        ingested, rows = prepare_scored(
            self._cluster,
            self._workspace(),
            "validation",
            given.like(original),
            frame,
            schema,
            rule,
        )
        self._compare("validation", recorded, ingested)
        return rows

    def holdouts(self, job: Job) -> dict[str, RowSet]:
        """Those that the store has. They decide nothing, so a replay can do without them."""
        rule = labels.scoring_rule(job.inputs.recipe.params, job.inputs.dataset.layout, job.classes)
        found = {}
        for name, dataset in self._manifest.result.holdouts.items():
            if self._is_stored(dataset):
                found[name] = take_census(self._cluster, self._store, dataset, rule).training
            else:
                self._cluster.notify(
                    f"Holdout {name} is not in the store; its metrics go unchecked."
                )
        return found

    def _is_stored(self, dataset: Dataset) -> bool:
        return self._store.exists(f"datasets/{dataset.id}.json")

    def _compare(self, name: str, recorded: Dataset, ingested: Ingested) -> None:
        self.files += ingested.files
        if (found := ingested.dataset).id != recorded.id:
            new = len({ref.id for ref in found.chunks} - {ref.id for ref in recorded.chunks})
            detail = (
                f"the {name} rows are not the recorded ones: there are {found.rows:,} where there "
                f"were {recorded.rows:,}, and {new} of {len(found.chunks)} chunk(s) differ"
            )
            self.changes.append(Change("data", detail))
