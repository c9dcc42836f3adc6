"""Settling what a new run is: its split, its bins, its recipe, and the job for its ranks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.gpus import refuse_gpu_defects
from orchestrator.cluster.worker_checks import inspect_workers
from orchestrator.compat.xgboost_versions import UNSCALED_OBJECTIVES
from orchestrator.engines.job import Job
from orchestrator.errors import InputError, quoted
from orchestrator.ingest.census import cached_census
from orchestrator.ingest.shards import RowSet
from orchestrator.records.lineage import SourceFile
from orchestrator.records.manifest import Layout, arithmetic_of
from orchestrator.records.recipe import Guarantee, Recipe, resolve
from orchestrator.records.workflow import Pin, Validation, Workflow
from orchestrator.tables.encoding.roles import split_column
from orchestrator.training.calibration import check_held_out
from orchestrator.training.jobs import BinnedRows, build_job, calibration_jobs, split_and_bin
from orchestrator.training.label_rules import scoring_rule, training_rule, with_objective
from orchestrator.training.reading import Tables, TrainingTable, segments_of
from orchestrator.training.split_points import with_plain_points
from orchestrator.training.stopping import check_stopping
from orchestrator.training.user_functions import Code


@dataclass(frozen=True)
class Plan:
    """A run that is ready to be trained, with what its manifest will say besides."""

    job: Job
    workflow: Workflow
    holdouts: dict[str, RowSet]
    files: list[SourceFile]
    findings: Mapping[str, Any]
    """The fields of the provenance that `inspect_rows` gives."""
    calibrating: Sequence[Job] = ()
    """The run's `calibration_jobs`."""
    takes_reference: bool = False
    """Whether to record the distributions for `drift`. Trials and folds are spared that pass."""


def stratified(table: TrainingTable) -> TrainingTable:
    """Return the table with its folds stratified where they can be, unless it says not to."""
    schema, split = table.schema, table.workflow.validation
    if split is None or not split.folds:
        return table
    rule = training_rule(with_objective(table.params, schema, table.data), schema)
    possible = rule.counted and not split.by and schema.position("group") is None
    if split.stratified and not possible:
        raise InputError("Stratified folds need a label with classes, and no by or group column.")
    split = split.model_copy(update={"stratified": possible and split.stratified is not False})
    return replace(table, workflow=table.workflow.model_copy(update={"validation": split}))


def choose_bins(tables: Tables, table: TrainingTable) -> BinnedRows:
    """Split a training table as its workflow says, and choose its bins and classes."""
    data, schema, split = table.data, table.schema, table.workflow.split
    count = partial(
        cached_census, tables.cluster, tables.store, reuse=tables.reuse, in_hand=tables.keys_in_hand
    )
    params = with_objective(table.params, schema, data)
    return split_and_bin(count, table.ingested, params, split, data.positive, table.parent_state)


def settle_recipe(
    table: TrainingTable, rows: BinnedRows, code: Code | None, notify: Callable[[str], None]
) -> tuple[Recipe, Guarantee]:
    """Return the recipe and its guarantee, and name the objective where it may surprise."""
    custom = code.record if code else None
    params = with_objective(table.params, table.schema, table.data)
    has_function = custom and custom.objective
    if "objective" not in table.params and params["objective"] != "reg:squarederror":
        if len(rows.classes or ()) == 2:
            params["objective"] = "binary:logistic"
        notify(f"No objective is set; going by the label, it is {params['objective']}.")
    elif "objective" not in table.params and has_function:
        notify(
            "params.objective is not set, so a prediction is the margin itself. "
            "For probabilities, set it to binary:logistic."
        )
    theirs = table.parent_state and table.parent_state.custom
    if theirs and theirs.objective and not has_function:
        notify(
            f"The parent was trained with the objective {quoted(theirs.objective.path)}, "
            f"and this run goes on with {params['objective']}."
        )
    earlier = table.parent_state and table.parent_state.result
    for key in ("calibration", "threshold"):
        if earlier and getattr(earlier.inputs.recipe, key) and not getattr(table.workflow, key):
            notify(f"The parent has a {key}, and this run has none unless you set {key} again.")
    return resolve(table.workflow, params, table.schema, rows.classes, notify, custom)


def read_sets_to_score(
    tables: Tables, table: TrainingTable, rows: BinnedRows, recipe: Recipe
) -> dict[str, RowSet]:
    """Read the holdouts, and the validation rows if they are a table of their own."""
    workflow, schema = table.workflow, table.schema
    sources = dict(workflow.holdouts or {})
    if recipe.stopping_set in sources:
        raise InputError(
            f"holdouts: {quoted(recipe.stopping_set)} is the name of the rows that decide early "
            "stopping here. Give the holdout another."
        )
    if workflow.validation and not workflow.split:
        sources = {"validation": workflow.validation, **sources}
    rule = scoring_rule(recipe.params, schema, rows.classes)
    segments = segments_of(workflow, schema)
    read = partial(tables.scored, by_query=recipe.uses_queries, segments=segments)
    return {
        name: read(name, source.like(table.data), schema, rule, rows.bins.categories)
        for name, source in sources.items()
    }


def make_job(
    cluster: Cluster,
    workflow: Workflow,
    rows: BinnedRows,
    scored: Mapping[str, RowSet],
    recipe: Recipe,
    guarantee: Guarantee,
    code: Code | None,
) -> Job:
    """Build a new run's job. Of the `scored` sets, it has those that each round measures."""
    watched = ("validation", *(workflow.watch or ()))
    rows = replace(rows, sets=rows.sets | {n: held for n, held in scored.items() if n in watched})
    layout = None
    if guarantee == "pinned":
        layout = _pinned_layout(cluster, workflow.pinned or Pin(), recipe, rows.sets)
    parent = rows.parent_state.parent if rows.parent_state else None
    arithmetic = arithmetic_of(recipe, guarantee)
    job = build_job(cluster, rows, recipe, code, guarantee, layout, arithmetic, parent)
    refuse_gpu_defects(job.inputs)
    check_stopping(cluster, job)
    return job


def plan_calibration(tables: Tables, table: TrainingTable, job: Job) -> list[Job]:
    """Return the jobs of the models that calibrate a run with no validation rows, if any."""
    if not job.inputs.recipe.calibration:
        return []
    count = partial(cached_census, tables.cluster, tables.store, reuse=tables.reuse)
    try:
        folds = calibration_jobs(count, job, table.parent_state)
    except InputError as error:
        raise type(error)(f"To calibrate, a refit splits its rows as before. {error}") from None
    check_held_out(tables.cluster, job, folds)
    return folds


def with_calibration_splits(tables: Tables, table: TrainingTable) -> TrainingTable:
    """Return the table with those splits settled as its `validation` would be."""
    texts = {None, *(column.name for column in table.schema.columns if column.is_text)}
    settled = []
    for split in table.workflow.calibration_splits or ():
        name = split_column(split)
        if name not in texts:
            raise InputError(
                f"calibration_splits: the rows are stored without the exact values of "
                f"{quoted(name)}. Train with that validation, and then use refit."
            )
        workflow = table.workflow.model_copy(update={"validation": Validation(**split.plain())})
        one = with_plain_points(tables, stratified(replace(table, workflow=workflow)))
        settled.append(one.workflow.split)
    workflow = table.workflow.model_copy(update={"calibration_splits": settled or None})
    return replace(table, workflow=workflow)


def _pinned_layout(cluster: Cluster, pin: Pin, recipe: Recipe, sets: dict[str, RowSet]) -> Layout:
    """Take the ranks and threads that the workflow says, and otherwise what the cluster has."""
    name = recipe.params["objective"]
    if name in UNSCALED_OBJECTIVES and recipe.params.get("scale_pos_weight", 1) != 1:
        raise InputError(
            f"params.scale_pos_weight would be ignored: in a pinned run, this XGBoost does not "
            f"read it for {name}. Weigh the rows with data.weight, or for two classes set "
            "params.objective to binary:logistic."
        )
    workers = cluster.workers(pin.ranks or cluster.placement.workers or 1)
    asked = pin.ranks or cluster.placement.workers or len(workers)
    ranks = min(asked, *(rows.most_ranks for rows in sets.values()))
    if name == "survival:cox" and ranks > 1:
        cluster.notify("survival:cox compares each row with all others, so it takes one rank.")
        ranks = 1
    elif ranks < asked:
        cluster.notify(f"There are only enough rows or groups for {ranks} rank(s).")
    machines = cluster.retrying(lambda: inspect_workers(cluster, cluster.workers()[:ranks]))
    offered = min(*(w.threads for w in workers[:ranks]), *(m.cores for m in machines))
    return Layout(ranks=ranks, threads=pin.threads or cluster.placement.threads or offered)


def with_dataset_ids(workflow: Workflow, tables: Tables) -> Workflow:
    """Return the workflow with a dataset id in place of each table that was in memory."""
    plain = workflow.plain()
    sources = {"train": plain["data"], "validation": plain.get("validation")}
    for name, table in tables.ingested.items():
        if name in tables.frames:
            source = sources[name] if name in sources else plain["holdouts"][name]
            source.pop("path", None)
            source["dataset"] = table.dataset.id
    return Workflow.model_validate(plain)
