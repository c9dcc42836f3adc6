"""Settling what a new run is: its split, its objective, its recipe, and the job for its ranks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from orchestrator.cluster.preflight.gpus import refuse_gpu_defects
from orchestrator.engines.job import Job
from orchestrator.engines.registry import ENGINES
from orchestrator.errors import InputError, quoted
from orchestrator.ingest.census_cache import cached_census
from orchestrator.ingest.shards import RowSet
from orchestrator.records.custom import Custom
from orchestrator.records.lineage import SourceFile
from orchestrator.records.manifest import ARITHMETIC
from orchestrator.records.recipe import resolve
from orchestrator.records.schema import ClassValue, Dataset
from orchestrator.records.workflow import Pin, Workflow
from orchestrator.tables.encoding.categories import numbers_notice
from orchestrator.tables.encoding.positions import expand_list_columns
from orchestrator.training import labels
from orchestrator.training.jobs import BinnedRows, build_job, split_and_bin
from orchestrator.training.tables import Tables, TrainingTable, segments_of
from orchestrator.training.user_code.functions import Code


@dataclass(frozen=True)
class Plan:
    """A run that is ready to be trained, with what its manifest will say besides."""

    job: Job
    workflow: Workflow
    """The workflow, with a dataset id in place of each table that was in memory."""
    holdouts: dict[str, RowSet]
    files: list[SourceFile]
    findings: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the provenance that `inspect_rows` fills in."""


def choose_bins(tables: Tables, table: TrainingTable) -> BinnedRows:
    """Split a training table as its workflow says, and choose its bins and classes."""
    data, schema = table.data, table.ingested.dataset.table_schema
    count = partial(cached_census, tables.cluster, tables.store, reuse=tables.reuse)
    params, split = labels.with_objective(table.params, schema, data), _stratified(table).split
    rows = split_and_bin(count, table.ingested, params, split, data.positive, table.parent_state)
    if table.parent_state:
        tables.store.put_bins(rows.bins)
    table.ingested.remember(tables.store)
    listed = set(expand_list_columns(data.categorical or (), schema))
    for feature, words in zip(schema.dense_features, rows.bins.categories, strict=False):
        if feature.name not in listed and (doubt := numbers_notice(feature.name, words)):
            tables.cluster.notify(doubt)
    return rows


def make_plan(tables: Tables, table: TrainingTable, rows: BinnedRows, code: Code | None) -> Plan:
    """Resolve the recipe, read the tables that will be scored, and build the job."""
    cluster, workflow, schema = (
        tables.cluster,
        _stratified(table),
        table.ingested.dataset.table_schema,
    )
    custom = code.record if code else None
    params = _with_final_objective(table, rows.classes, custom, cluster.notify)
    recipe, guarantee = resolve(workflow, params, schema, rows.classes, cluster.notify, custom)
    sources = dict(workflow.holdouts or {})
    if workflow.validation and not workflow.split:
        sources = {"validation": workflow.validation, **sources}
    rule = labels.scoring_rule(recipe.params, schema, rows.classes)
    read = partial(
        tables.scored, by_query=recipe.uses_queries, segments=segments_of(workflow, schema)
    )
    scored = {
        name: read(name, source.like(table.data), schema, rule, rows.bins.categories)
        for name, source in sources.items()
    }
    if "validation" in scored:
        rows = replace(rows, sets=rows.sets | {"validation": scored.pop("validation")})
    watched = {name: held for name, held in scored.items() if name in (workflow.watch or ())}
    rows = replace(rows, sets=rows.sets | watched)
    layout = ENGINES[guarantee].layout(cluster, workflow.pinned or Pin(), recipe, rows.sets)
    parent = rows.parent_state.parent if rows.parent_state else None
    job = build_job(cluster, rows, recipe, code, guarantee, layout, ARITHMETIC, parent)
    refuse_gpu_defects(job.inputs)
    in_memory = {name: t.dataset for name, t in tables.ingested.items() if name in tables.frames}
    files = [file for each in tables.ingested.values() for file in each.files]
    job = replace(job, checkpoints=tables.store)
    return Plan(job, _with_dataset_ids(workflow, in_memory), scored, files)


def _stratified(table: TrainingTable) -> Workflow:
    """Return the workflow, with its folds stratified where they can be, unless it says not to."""
    workflow, schema = table.workflow, table.ingested.dataset.table_schema
    split = workflow.validation
    if split is None or not split.folds:
        return workflow
    rule = labels.training_rule(labels.with_objective(table.params, schema, table.data), schema)
    possible = rule.counted and not split.by and schema.position("group") is None
    if split.stratified and not possible:
        raise InputError("Stratified folds need a label with classes, and no by or group column.")
    split = split.model_copy(update={"stratified": possible and split.stratified is not False})
    return workflow.model_copy(update={"validation": split})


def _with_final_objective(
    table: TrainingTable,
    classes: list[ClassValue] | None,
    custom: Custom | None,
    notify: Callable[[str], None],
) -> dict[str, Any]:
    """Return the parameters with their objective, and say so where it may surprise."""
    params = labels.with_objective(table.params, table.ingested.dataset.table_schema, table.data)
    own = custom and custom.objective
    if "objective" not in table.params and params["objective"] != "reg:squarederror":
        if len(classes or ()) == 2:
            params["objective"] = "binary:logistic"
        notify(f"No objective is set; going by the label, it is {params['objective']}.")
    elif "objective" not in table.params and own:
        notify(
            "params.objective is not set, so a prediction is the margin itself. "
            "For probabilities, set it to binary:logistic."
        )
    theirs = table.parent_state and table.parent_state.custom
    if theirs and theirs.objective and not own:
        notify(
            f"The parent was trained with the objective {quoted(theirs.objective.path)}, "
            f"and this run goes on with {params['objective']}."
        )
    return params


def _with_dataset_ids(workflow: Workflow, datasets: Mapping[str, Dataset]) -> Workflow:
    plain = workflow.plain()
    sources = {"train": plain["data"], "validation": plain.get("validation")}
    for name, dataset in datasets.items():
        source = sources[name] if name in sources else plain["holdouts"][name]
        source.pop("path", None)
        source["dataset"] = dataset.id
    return Workflow.model_validate(plain)
