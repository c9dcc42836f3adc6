"""Finding the rows that a manifest refers to, in the store or by reading their source again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import InputError
from orchestrator.ingest.census import take_census
from orchestrator.ingest.datasets import Ingested, ingest
from orchestrator.ingest.shards import RowSet
from orchestrator.records.lineage import SourceFile
from orchestrator.records.locations import public
from orchestrator.records.recipe import Recipe
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import SELECTORS, Source
from orchestrator.results.verdicts import Change
from orchestrator.runs import labels
from orchestrator.runs.bundle import Opened
from orchestrator.runs.jobs import build_job, split_and_bin
from orchestrator.runs.lineage.parent_state import ParentState
from orchestrator.runs.tables import Tables
from orchestrator.runs.user_code.functions import Code
from orchestrator.store.store import Store
from orchestrator.tables.columns import Columns
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.readers.databases import is_database
from orchestrator.tables.readers.parts import explaining_failure
from orchestrator.tables.readers.table_folders import table_format
from orchestrator.training.job import Job


@dataclass(frozen=True)
class RecordedData:
    """The rows of a recorded run, for a replay or an audit."""

    cluster: Cluster
    opened: Opened
    store: Store
    sources: Mapping[str, tuple[Source, Any]]
    workspace: Callable[[], Store]
    """It returns the store that `sources` are read into, which is made on first use."""
    changes: list[Change]
    """The differences from the record that can be found without training."""
    files: list[SourceFile] = field(default_factory=list)

    def job(self, recipe: Recipe, code: Code | None, parent_state: ParentState | None) -> Job:
        """Work out the bins and classes again. Nothing but the rows is taken on trust."""
        inputs, result = self.opened.manifest.result.inputs, self.opened.manifest.result
        store, dataset = self._training_rows(recipe, parent_state)
        # Labels may be probabilities as long as no class is named, and 1 is last in any case.
        unnamed = (result.model.classes, recipe.positive) == ([0, 1], 1)
        positive = None if unnamed else recipe.positive
        count, table = partial(take_census, self.cluster, store), Ingested(dataset)
        rows = split_and_bin(count, table, recipe.params, recipe.split, positive, parent_state)
        if recipe.params.get("num_class", 0) not in (0, classes := len(rows.classes or ())):
            recipe = recipe.model_copy(update={"params": recipe.params | {"num_class": classes}})
        rule = labels.scoring_rule(recipe.params, dataset.layout, rows.classes)
        if inputs.validation:
            rows.sets["validation"] = self._validation_rows(inputs.validation, rule)
        for name, watched in (inputs.watched or {}).items():
            rows.sets[name] = take_census(self.cluster, self.store, watched, rule).training
        if inputs.pinned and inputs.pinned.ranks > min(s.most_ranks for s in rows.sets.values()):
            raise InputError(f"There are too few rows or groups for {inputs.pinned.ranks} ranks.")
        job = build_job(
            self.cluster,
            rows,
            recipe,
            code,
            guarantee=inputs.guarantee,
            layout=inputs.pinned,
            arithmetic=inputs.arithmetic,
            parent=inputs.parent,
        )
        return replace(job, expected=[entry.digest for entry in result.history])

    def _training_rows(self, recipe: Recipe, parent: ParentState | None) -> tuple[Store, Dataset]:
        manifest = self.opened.manifest
        recorded, schema = manifest.result.inputs.dataset, manifest.result.inputs.dataset.layout
        if "train" not in self.sources:
            return self.store, recorded
        given, frame = self.sources["train"]
        source = self._as_recorded("train", given).like(manifest.provenance.workflow.data)
        ordered_by = recipe.split.column if recipe.split else None
        rule = labels.training_rule(recipe.params, schema, parent)

        def encoder_for(columns: Columns) -> Encoder:
            return Encoder.of(schema, source, columns, rule, training=True, ordered_by=ordered_by)

        ingested = ingest(self.cluster, self.workspace(), "train", source, frame, encoder_for)
        self._compare("training", recorded, ingested)
        return self.workspace(), ingested.dataset

    def _validation_rows(self, recorded: Dataset, rule: LabelRule) -> RowSet:
        stored = "train" not in self.sources or self._is_stored(recorded)
        if stored and "validation" not in self.sources:
            return take_census(self.cluster, self.store, recorded, rule).training
        manifest = self.opened.manifest
        workflow, schema = manifest.provenance.workflow, manifest.result.inputs.dataset.layout
        original = (workflow.validation or Source()).like(workflow.data)
        given, frame = self.sources.get("validation", (original, None))
        # A bundle from elsewhere does not get to choose which files or URLs are read.
        if (frame is None and not given.path) or (self.opened.is_zip and given is original):
            raise InputError("The validation table is not in the store. Give it too.")
        if given is original and original.query:
            raise InputError(
                "The validation rows are not in the store, and a recorded query is run only on a "
                "database that you name. Give it as the validation table."
            )
        given = self._as_recorded("validation", given)
        tables = Tables(self.cluster, self.workspace(), {"validation": frame})
        rows = tables.scored("validation", given.like(original), schema, rule)
        self._compare("validation", recorded, tables.ingested["validation"])
        return rows

    def _as_recorded(self, name: str, given: Source) -> Source:
        """Add a stored table's filter, and the recorded version or query, if `given` has none."""
        provenance = self.opened.manifest.provenance
        stored = (provenance.prepared or {}).get(name)
        files = stored.sources if stored else [f for f in provenance.sources if f.set == name]
        if stored and given.filter is None:
            given = given.model_copy(update={"filter": stored.filter})
        if not (given.path and files and files[0].kind) or given.query or given.version is not None:
            return given
        read, path = files[0], given.path[0]
        with explaining_failure(f"{public(path)} cannot be listed"):
            kind = "sql" if is_database(path) else table_format(path)
        if kind != read.kind:
            return given
        if read.query:
            self.cluster.notify(f"Running the recorded query, read-only: {read.query}")
        recorded = {key: getattr(read, key) for key in SELECTORS}
        return Source.parse(recorded | given.like(Source()).plain(), "The recorded source")

    def holdouts(self, job: Job) -> dict[str, RowSet]:
        """Return the holdouts that the store has. They decide nothing, so others can be missing."""
        rule = labels.scoring_rule(job.inputs.recipe.params, job.inputs.dataset.layout, job.classes)
        found = {}
        for name, dataset in self.opened.manifest.result.holdouts.items():
            if self._is_stored(dataset):
                found[name] = take_census(self.cluster, self.store, dataset, rule).training
            else:
                self.cluster.notify(
                    f"Holdout {name} is not in the store; its metrics go unchecked."
                )
        return found

    def _is_stored(self, dataset: Dataset) -> bool:
        return self.store.exists(f"datasets/{dataset.id}.json")

    def _compare(self, name: str, recorded: Dataset, ingested: Ingested) -> None:
        self.files.extend(ingested.files)
        if (found := ingested.dataset).id != recorded.id:
            new = len({ref.id for ref in found.chunks} - {ref.id for ref in recorded.chunks})
            detail = (
                f"the {name} rows are not the recorded ones: there are {found.rows:,} where there "
                f"were {recorded.rows:,}, and {new} of {len(found.chunks)} chunk(s) differ"
            )
            self.changes.append(Change("data", detail))
