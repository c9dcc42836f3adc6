"""Reading the tables of an operation into a store: the training table, and those to be scored."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.worker_checks import check_workers
from orchestrator.errors import InputError, StoreError, quoted, suggest
from orchestrator.ingest.census import SPLIT_QUERY, cached_census
from orchestrator.ingest.datasets import Ingested, ingest
from orchestrator.ingest.overlap import KeysInHand
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.sources import Computed, compute_together
from orchestrator.records.column_types import Types
from orchestrator.records.lineage import Origin
from orchestrator.records.locations import Location
from orchestrator.records.schema import Column, Dataset, Schema, column_named
from orchestrator.records.workflow import Data, Source, Split, Workflow
from orchestrator.store.leases import job_lease
from orchestrator.store.memos import note_scratch
from orchestrator.store.store import Store
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.encoding.roles import (
    build_schema,
    is_apart,
    split_column,
)
from orchestrator.tables.quality import findings
from orchestrator.tables.readers.frames import Joined, columns_of, is_dask
from orchestrator.tables.scratch import scratch_folder
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.types.recorded import Known
from orchestrator.tables.values.categories import unseen_notice
from orchestrator.training import stored_datasets
from orchestrator.training.label_rules import training_rule, with_objective
from orchestrator.training.parent_state import ParentState, stored_parent

EncoderFor = Callable[[Columns], Encoder]
Key = dict[str, Any] | None
"""All that decides an encoder. With it, the store can remember a source's rows."""


@dataclass(frozen=True)
class TrainingTable:
    """A training table in the store, with the settings that a parent run imposes on it."""

    ingested: Ingested
    workflow: Workflow
    data: Data
    """The workflow's `data`, with the columns read as the parent's were."""
    params: Mapping[str, Any]
    parent_state: ParentState | None

    @property
    def schema(self) -> Schema:
        return self.ingested.dataset.table_schema


@dataclass(frozen=True)
class Tables:
    """The tables of one operation. Each is read once, so all of its runs have the same rows."""

    cluster: Cluster
    store: Store
    frames: Mapping[str, Any] = field(default_factory=dict)
    """The tables that are in memory, by set."""
    reuse: bool = False
    """Whether to trust what the store has cached of these sources."""
    known: Known | None = None
    """What the tables are held to, if their model was trained by an earlier operation."""
    origin: Origin | None = None
    """How the training table came into the store, if it is prepared data."""
    ingested: dict[str, Ingested] = field(default_factory=dict)
    """The tables that have been read, by set."""
    readings: dict[str, tuple[Source, LabelRule, Known]] = field(default_factory=dict)
    """How each scored table was read."""
    with_ids: dict[str, Dataset | None] = field(default_factory=dict)
    """What `read_with_ids` has given for each scored table."""
    keys_in_hand: KeysInHand = field(default_factory=dict)
    _computed: dict[str, Computed] = field(default_factory=dict)

    @property
    def types(self) -> Types | None:
        """The logical types of the training table's columns."""
        if self.known:
            return self.known.types
        return self.ingested["train"].types if "train" in self.ingested else None

    def _frame(self, name: str) -> Any:
        """Return a set's table in memory. Dask tables may be related, so all compute at once."""
        lazy = {name: frame for name, frame in self.frames.items() if is_dask(frame)}
        if len(lazy) > 1 and not self.ingested and not self._computed:
            done = self.cluster.retrying(lambda: compute_together(self.cluster, [*lazy.values()]))
            self._computed.update(zip(lazy, done, strict=True))
        return self._computed.get(name, self.frames.get(name))

    def release(self) -> None:
        """Free the workers of the Dask tables' blocks and of any keys, once all have been read."""
        self._computed.clear()
        self.keys_in_hand.clear()

    def read(self, name: str, source: Source, encoder_for: EncoderFor, key: Key = None) -> Ingested:
        """Store one set's rows, unless this operation has done so already."""
        if name not in self.ingested:
            self.ingested[name] = self.ingest(name, source, encoder_for, key)
        return self.ingested[name]

    def ingest(self, name: str, source: Source, encoder_for: EncoderFor, key: Key) -> Ingested:
        frame = self._frame(name)
        return ingest(self.cluster, self.store, name, source, frame, encoder_for, key, self.reuse)

    def _with_stored_markers(self, workflow: Workflow) -> Workflow:
        """Take a stored dataset's values that mean missing, so that later tables inherit them."""
        data = workflow.data
        if not data.dataset or data.missing is not None or "train" in self.frames:
            return workflow
        origin = self.origin or self.store.origin(self.store.dataset(data.dataset))
        if not (origin and origin.missing):
            return workflow
        markers = {"missing": origin.missing, "missing_in": origin.missing_in}
        return workflow.model_copy(update={"data": data.model_copy(update=markers)})

    def read_training(self, workflow: Workflow, params: Mapping[str, Any]) -> TrainingTable:
        """Read the training table, with its columns as any parent had them."""
        workflow = self._with_stored_markers(workflow)
        data, split = workflow.data, workflow.split
        notify = self.cluster.notify
        parent = stored_parent(self.store, workflow.parent) if workflow.parent else None
        if parent:
            data, params = parent.data(data), parent.params(params)
        apart = is_apart(self.frames.get("train"), data)

        def encoder_for(columns: Columns) -> Encoder:
            objective = params.get("objective")
            columns.follow(parent.types if parent else None)
            kinds = parent.kinds(data) if parent else None
            schema = build_schema(
                data, split, columns, notify, objective, apart=apart, inherited=kinds
            )
            schema = parent.checked(schema) if parent else schema
            _check_review(workflow, schema, columns.names)
            rule = training_rule(with_objective(params, schema, data), schema, parent)
            ordered_by = split.column if split else None
            known = parent.known(schema) if parent else None
            return Encoder.of(
                schema, data, columns, rule, training=True, ordered_by=ordered_by, known=known
            )

        key = {
            "data": options_of(data),
            "split": [split_column(split), split and split.column, *_shapes(split)],
            "labels": [params.get("objective"), params.get("ndcg_exp_gain")],
            "parent": parent and parent.key,
        }
        is_new = "train" not in self.ingested
        table = self.read("train", data, encoder_for, key)
        schema = table.dataset.table_schema
        if is_new and not table.files:
            origin = self.origin or self.store.origin(table.dataset)
            if origin:
                table = replace(table, types=origin.types, findings=origin.findings or [])
            stored_datasets.check_columns(workflow, table.dataset)
            stored_datasets.check_options("data", data, table.dataset, origin, self.store)
            if parent:
                stored_datasets.check_parent(table.dataset, table.types, parent)
        _check_review(workflow, schema, table.columns)
        unchosen = findings.unchosen(table.findings, data, schema, apart)
        findings.refuse(unchosen, params)
        table = self.ingested["train"] = replace(table, findings=unchosen)
        return TrainingTable(table, workflow, data, params, parent)

    def scored(
        self,
        name: str,
        source: Source,
        schema: Schema,
        rule: LabelRule,
        categories: Sequence[list[str]] = (),
        *,
        by_query: bool = False,
        segments: Sequence[Column] = (),
    ) -> RowSet:
        """Read a table on which a model of this training `schema` is to be measured.

        Besides what scoring needs, it stores those of the `segments` that it has.
        """
        needed = schema.for_scoring()
        known = self.known or Known.of(self.types, schema, categories)
        if _lacks_margins(self.frames.get(name), schema):
            if not known.replay:
                raise InputError(
                    f"{name} has no base_margin, but the model's rows start from theirs. Give it "
                    'as (X, {"label": y, "base_margin": margins}), or to an estimator as '
                    "base_margin_eval_set."
                )
            needed = needed.only("feature", "label", "weight", "group")
        key: dict[str, Any] = {
            "source": options_of(source),
            "schema": needed.plain(),
            "labels": asdict(rule),
            "known": known.key,
        }
        if segments:
            key["segments"] = [column.plain() for column in segments]

        def encoder_for(columns: Columns) -> Encoder:
            columns.match_case([column.name for column in segments])
            stored = [*needed.columns, *(c for c in segments if columns.has(c.name))]
            wanted = needed.model_copy(update={"columns": stored})
            return Encoder.of(wanted, source, columns, rule, known=known)

        is_new = name not in self.ingested
        table = self.read(name, source, encoder_for, key)
        table.remember(self.store)
        self.readings[name] = source, rule, known
        if is_new and not table.files and not known.replay:
            origin = self.store.origin(table.dataset)
            stored_datasets.check_options(name, source, table.dataset, origin, self.store)
            stored_datasets.check_types(name, table.dataset, table.types, known.types)
        for segment in segments:
            if is_new and not column_named(table.dataset.table_schema, segment.name):
                self.cluster.notify(
                    f"{name} has no column {quoted(segment.name)}, which review.by names, so its "
                    "metrics cannot be given by that."
                )
        if table.dataset.table_schema.for_scoring() != needed:
            raise InputError(
                f"{name}: the stored dataset has other columns than the training data."
            )
        words = list(categories) if any(categories) else None
        census = cached_census(
            self.cluster, self.store, table.dataset, rule, known=words, reuse=self.reuse
        )
        if by_query and census.scattered_groups:
            raise InputError(f"{name}: {SPLIT_QUERY}")
        for column, count in census.unseen.items():
            if not (table.files or known.replay):
                stored_datasets.check_category(name, column, table.types, known.types)
            self.cluster.notify(f"{name}: {unseen_notice(column, count)}")
        return census.training


def segments_of(workflow: Workflow, schema: Schema) -> list[Column]:
    """Return the columns of `review.by` that a scored table would not store for scoring."""
    segments = []
    for name in sorted(set(workflow.review_by)):
        column, scored = column_named(schema, name), column_named(schema.for_scoring(), name)
        if column and not (scored and scored.kind == column.kind):
            segments.append(Column(name=name, role="segment", kind=column.kind))
    return segments


def _check_review(workflow: Workflow, schema: Schema, in_source: Sequence[str]) -> None:
    """Refuse to give metrics by a column that is not stored. Storing it unasked moves the split."""
    missing = [name for name in workflow.review_by if not column_named(schema, name)]
    if missing:
        name = missing[0]
        if in_source and name not in in_source:
            problem = f"the training table does not have.{suggest(name, in_source)}"
        else:
            problem = (
                "the run does not store. To store it without training on it, list it under "
                "data.keep. Stored columns decide a random split, so the model may then differ."
            )
        raise InputError(f"review.by names the column {quoted(name)}, which {problem}")


def _lacks_margins(frame: Any, schema: Schema) -> bool:
    """Return whether a table's labels came as an array, and none of the run's margins with them."""
    margins = schema.names("base_margin")
    if not (margins and isinstance(frame, Joined)):
        return False
    return {*frame.columns, *columns_of(frame.features)}.isdisjoint(margins)


def _shapes(split: Split | None) -> list[str | None]:
    """Return how the split's points are spelled, which can decide how its column is stored."""
    points = (split.start, split.until) if split else ()
    return [re.sub(r"\d", "0", point) if isinstance(point, str) else None for point in points]


def options_of(source: Source) -> dict[str, Any]:
    return {key: value for key, value in source.plain().items() if key != "path"}


@contextmanager
def workspace(cluster: Cluster, location: Location | None) -> Iterator[Store]:
    """Yield a leased store to ingest into: the one given, or else a temporary one."""
    with ExitStack() as stack:
        store = Store.prepare(location or stack.enter_context(scratch_folder()))
        stack.enter_context(job_lease(store, cluster.notify))
        check_workers(cluster, store)
        before = set(store.children("datasets"))
        try:
            yield store
        finally:
            with suppress(StoreError):
                for leaf in set(store.children("datasets")) - before:
                    note_scratch(store, leaf.removesuffix(".json"))
