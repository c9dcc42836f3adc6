"""Finding the rows that a manifest refers to, in the store or by reading their source again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.engines.job import Job
from orchestrator.engines.start import has_gpu_start
from orchestrator.errors import InputError, quoted
from orchestrator.ingest.census import take_census
from orchestrator.ingest.datasets import Ingested, ingest
from orchestrator.ingest.shards import RowSet
from orchestrator.model import model_file
from orchestrator.records.lineage import SourceFile
from orchestrator.records.locations import public
from orchestrator.records.manifest import Provenance
from orchestrator.records.recipe import Recipe
from orchestrator.records.schema import Bins, Dataset
from orchestrator.records.workflow import Source
from orchestrator.results.verdicts import Change
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.store.erased import refuse_erased, tombstone_of
from orchestrator.store.store import Store
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.readers.lakes import table_format
from orchestrator.tables.readers.parts import explaining_failure
from orchestrator.tables.readers.sql import is_database, refused_query
from orchestrator.tables.types.recorded import Known
from orchestrator.training.jobs import build_job, split_and_bin
from orchestrator.training.label_rules import scoring_rule, training_rule
from orchestrator.training.parent_state import ParentState
from orchestrator.training.reading import Tables
from orchestrator.training.user_functions import Code


def _first_read(provenance: Provenance, name: str) -> SourceFile | None:
    """Return the first file, or the table or the query, that a set's rows came from."""
    stored = (provenance.prepared or {}).get(name)
    files = stored.sources if stored else [f for f in provenance.sources if f.set == name]
    return files[0] if files else None


def consented_query(
    provenance: Provenance, name: str, given: Source, allow_code: bool
) -> str | None:
    """Return a set's recorded query, if `given` is a database with no query of the user's own."""
    read = _first_read(provenance, name)
    if given.query or not (read and read.query and given.path and is_database(given.path[0])):
        return None
    if not allow_code:
        raise refused_query(read.query, "If you trust it, use --allow-code.")
    return read.query


@dataclass(frozen=True)
class RecordedData:
    """The rows of a recorded run, for a replay or an audit."""

    cluster: Cluster
    opened: UnverifiedRun
    store: Store
    sources: Mapping[str, tuple[Source, Any]]
    allow_code: bool
    """Whether a recorded query may run, on a database among `sources`."""
    workspace: Callable[[], Store]
    """It returns the store that `sources` are read into, which is made on first use."""
    changes: list[Change]
    """The differences from the record that can be found without training."""
    files: list[SourceFile] = field(default_factory=list)
    _given_holdouts: dict[str, RowSet] = field(default_factory=dict)
    _categories: list[list[str]] = field(default_factory=list)
    """The features' categories, once the training rows have been counted."""

    def job(self, recipe: Recipe, code: Code | None, parent_state: ParentState | None) -> Job:
        """Work out the bins and classes again. Nothing but the rows is taken on trust."""
        inputs, result = self.opened.manifest.result.inputs, self.opened.manifest.result
        store, dataset = self._training_rows(recipe, parent_state)
        # Labels may be probabilities as long as no class is named, and 1 is last in any case.
        unnamed = (result.model.classes, recipe.positive) == ([0, 1], 1)
        positive = None if unnamed else recipe.positive
        count = partial(take_census, self.cluster, store)
        table = Ingested(dataset)
        rows = split_and_bin(count, table, recipe.params, recipe.split, positive, parent_state)
        classes = len(rows.classes or ())
        if recipe.params.get("num_class", 0) not in (0, classes):
            recipe = recipe.model_copy(update={"params": recipe.params | {"num_class": classes}})
        rule = scoring_rule(recipe.params, dataset.table_schema, rows.classes)
        self._categories[:] = rows.bins.categories
        if inputs.validation:
            rows.sets["validation"] = self._validation_rows(inputs.validation, rule)
        # They are read now, so that a wrong path shows before the training and not after it.
        for name, recorded in (result.holdouts | (inputs.watched or {})).items():
            if name in self.sources:
                self._given_holdouts[name] = self._read(name, recorded, rule, *self.sources[name])
        for name, watched in (inputs.watched or {}).items():
            held = self._holdout(name, watched, rule)
            if held is None:
                refuse_erased(self.store, [watched.id])
                raise InputError(
                    f"Holdout {quoted(name)} was scored in each round, and is not in the store. "
                    "Give it too, with --holdout NAME=PATH."
                )
            rows.sets[name] = held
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
            gpu_start=has_gpu_start(inputs),
        )
        return replace(job, expected=[entry.digest for entry in result.history])

    def sets(self, recipe: Recipe, max_bin: int) -> tuple[dict[str, RowSet], Bins]:
        """Return the sets that are stored or given, and bins of the training rows."""
        result = self.opened.manifest.result
        store, dataset = self._training_rows(recipe, None)
        rule = scoring_rule(recipe.params, dataset.table_schema, result.model.classes)
        census = take_census(self.cluster, store, dataset, rule, recipe.split, max_bin)
        assert census.bins is not None
        self._categories[:] = census.bins.categories
        sets = {"train": census.training, "validation": census.validation}
        if result.inputs.validation:
            sets["validation"] = self._validation_rows(result.inputs.validation, rule)
        for name, recorded in result.holdouts.items():
            if name in self.sources:
                self._given_holdouts[name] = self._read(name, recorded, rule, *self.sources[name])
            sets[name] = self._holdout(name, recorded, rule)
        return {name: rows for name, rows in sets.items() if rows}, census.bins

    def _training_rows(self, recipe: Recipe, parent: ParentState | None) -> tuple[Store, Dataset]:
        manifest = self.opened.manifest
        recorded = manifest.result.inputs.dataset
        schema = recorded.table_schema
        if "train" not in self.sources:
            refuse_erased(self.store, [recorded.id])
            return self.store, recorded
        given, frame = self.sources["train"]
        source = self._in_place_of("train", given, manifest.provenance.workflow.data)
        ordered_by = recipe.split.column if recipe.split else None
        rule = training_rule(recipe.params, schema, parent)
        inherited = []
        if manifest.result.inputs.parent and manifest.provenance.types:  # it took their spelling
            content = parent.model if parent else self.opened.model(None)
            inherited = model_file.categories_of(model_file.load(content))
        known = self._known(inherited)
        encoder_for = partial(
            Encoder.of,
            schema,
            source,
            labels=rule,
            training=True,
            ordered_by=ordered_by,
            known=known,
        )
        ingested = ingest(self.cluster, self.workspace(), "train", source, frame, encoder_for)
        self._compare("training", recorded, ingested)
        return self.workspace(), ingested.dataset

    def _known(self, categories: list[list[str]]) -> Known:
        manifest = self.opened.manifest
        schema = manifest.result.inputs.dataset.table_schema
        return Known.of(manifest.provenance.types, schema, categories, replay=True)

    def _validation_rows(self, recorded: Dataset, rule: LabelRule) -> RowSet:
        stored = "train" not in self.sources or self._is_stored(recorded)
        if stored and "validation" not in self.sources:
            return take_census(self.cluster, self.store, recorded, rule).training
        original = self._original("validation")
        given, frame = self.sources.get("validation", (original, None))
        # A bundle from elsewhere does not get to choose which files or URLs are read.
        if (frame is None and not given.path) or (self.opened.is_zip and given is original):
            raise InputError("The validation table is not in the store. Give it too.")
        if given is original and (original.query or any(map(is_database, original.path or ()))):
            raise InputError(
                "The validation rows are not in the store, and a recorded query is run only on a "
                "database that you name. Give it as the validation table."
            )
        return self._read("validation", recorded, rule, given, frame)

    def _original(self, name: str) -> Source:
        """Return the source that a scored set was read from."""
        workflow = self.opened.manifest.provenance.workflow
        table = workflow.validation if name == "validation" else (workflow.holdouts or {}).get(name)
        return (table or Source()).like(workflow.data)

    def _read(
        self, name: str, recorded: Dataset, rule: LabelRule, given: Source, frame: Any
    ) -> RowSet:
        """Read a scored set again, and note it if the rows are not the recorded ones."""
        source = self._in_place_of(name, given, self._original(name))
        schema = self.opened.manifest.result.inputs.dataset.table_schema
        tables = Tables(
            self.cluster, self.workspace(), {name: frame}, known=self._known(self._categories)
        )
        stored = recorded.table_schema
        segments = stored.only("segment").columns
        if stored != stored.for_scoring() and not segments:  # it was prepared, with all its columns
            origin = (self.opened.manifest.provenance.prepared or {}).get(name)
            own = Known(origin.types if origin else None, replay=True)
            encoder_for = partial(Encoder.of, stored, source, labels=rule, training=True, known=own)
            tables.read(name, source, encoder_for)
        rows = tables.scored(name, source, schema, rule, segments=segments)
        label = name if name == "validation" else f"holdout {quoted(name)}"
        self._compare(label, recorded, tables.ingested[name])
        return rows

    def _in_place_of(self, name: str, given: Source, recorded: Source) -> Source:
        provenance = self.opened.manifest.provenance
        stored = (provenance.prepared or {}).get(name)
        released = (stored or provenance).types is None
        return self._as_recorded(name, given).in_place_of(recorded, released)

    def _as_recorded(self, name: str, given: Source) -> Source:
        """Add a stored table's filter, and the recorded version or query, if `given` has none."""
        provenance = self.opened.manifest.provenance
        stored = (provenance.prepared or {}).get(name)
        if stored and given.filter is None:
            given = given.model_copy(update={"filter": stored.filter})
        recorded: dict[str, Any] = {}
        read = _first_read(provenance, name)
        query = consented_query(provenance, name, given, self.allow_code)
        if query:
            self.cluster.notify(f"Running the recorded query {quoted(query, len(query))}.")
            recorded = {"query": query}
        elif given.path and read and read.version is not None and given.version is None:
            with explaining_failure(f"{public(given.path[0])} cannot be listed"):
                if not is_database(given.path[0]) and table_format(given.path[0]) == read.kind:
                    recorded = {"version": read.version, "schema_id": read.schema_id}
        if not recorded:
            return given
        return Source.parse(recorded | given.like(Source()).plain(), "The recorded source")

    def holdouts(self, job: Job) -> dict[str, RowSet]:
        """Return the holdouts that are given or stored. They decide no tree, so any may lack."""
        rule = scoring_rule(job.inputs.recipe.params, job.inputs.dataset.table_schema, job.classes)
        holdouts = {}
        for name, dataset in self.opened.manifest.result.holdouts.items():
            rows = job.sets.get(name) or self._holdout(name, dataset, rule)
            if rows:
                holdouts[name] = rows
            else:
                erased = tombstone_of(self.store, dataset.id)
                why = f"has lost rows, {erased.story(self.store)}" if erased else None
                self.cluster.notify(
                    f"Holdout {name} {why or 'is not in the store'}; its metrics go unchecked."
                )
        return holdouts

    def _holdout(self, name: str, recorded: Dataset, rule: LabelRule) -> RowSet | None:
        if name not in self._given_holdouts and self._is_stored(recorded):
            return take_census(self.cluster, self.store, recorded, rule).training
        return self._given_holdouts.get(name)

    def _is_stored(self, dataset: Dataset) -> bool:
        return self.store.exists(f"datasets/{dataset.id}.json")

    def _compare(self, name: str, recorded: Dataset, ingested: Ingested) -> None:
        self.files.extend(ingested.files)
        read = ingested.dataset
        if read.id != recorded.id:
            new = len({ref.id for ref in read.chunks} - {ref.id for ref in recorded.chunks})
            detail = (
                f"the {name} rows are not the recorded ones: there are {read.rows:,} where there "
                f"were {recorded.rows:,}, and {new} of {len(read.chunks)} chunk(s) differ"
            )
            self.changes.append(Change("data", detail))
