"""Building a job from stored rows. Train, replay and audit share this, so they cannot disagree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import xgboost

from orchestrator.cluster.cluster import Cluster
from orchestrator.engines.job import Job
from orchestrator.engines.start import with_start
from orchestrator.errors import DamagedError, InputError
from orchestrator.ingest.census import SPLIT_QUERY, Census
from orchestrator.ingest.datasets import Ingested
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.splits import StoppingSplit, TooFewToStop
from orchestrator.records.classes import class_list
from orchestrator.records.manifest import Inputs, Layout, Parent
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.parameters import GENERAL
from orchestrator.records.recipe import STOPPING, Guarantee, Recipe, sets_aside
from orchestrator.records.schema import Bins, ClassValue, Dataset
from orchestrator.records.workflow import Split
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.training.label_rules import training_rule
from orchestrator.training.parent_state import ParentState
from orchestrator.training.user_functions import Code

Count = Callable[[Dataset, LabelRule, Split | None, int | None], Census]


@dataclass(frozen=True)
class BinnedRows:
    """A training table after its split, with all that was derived from its rows."""

    sets: dict[str, RowSet]
    """The rows of `train`, and of any `validation`, `stopping` and watched holdouts."""
    bins: Bins
    classes: list[ClassValue] | None
    scattered_groups: bool
    parent_state: ParentState | None


def split_and_bin(
    count: Count,
    table: Ingested,
    params: Mapping[str, Any],
    split: Split | None,
    positive: ClassValue | None,
    parent_state: ParentState | None,
) -> BinnedRows:
    """Split the rows, check their labels, and choose the bins and classes.

    `count` takes the census. Training may take it from the store's cache, and a replay never does.
    """
    schema = table.dataset.table_schema
    objective = OBJECTIVES[params["objective"]]
    rule = training_rule(params, schema, parent_state)
    census = count(table.dataset, rule, split, params.get("max_bin", GENERAL["max_bin"].default))
    assert census.bins is not None
    places = table.labels.places
    unaided = partial(class_list, census.labels, schema.label, objective, positive, places)
    bins = parent_state.bins(census.bins) if parent_state else census.bins
    classes = parent_state.classes_for(census.labels, unaided) if parent_state else unaided()
    sets = {"train": census.training}
    if census.validation:
        sets["validation"] = census.validation
    if split and sets_aside(split):
        sets[STOPPING] = _stopping_rows(partial(count, table.dataset, rule), split)
    return BinnedRows(sets, bins, classes, census.scattered_groups, parent_state)


def _stopping_rows(count: Callable[[Split, None], Census], split: Split) -> RowSet:
    try:
        rows = count(StoppingSplit(**split.plain()), None).validation
    except DamagedError:
        raise
    except InputError:  # all else has passed the first census
        raise TooFewToStop(
            "early_stopping: the training rows or groups are too few to set some aside for it. "
            "Leave it out, or choose another split."
        ) from None
    assert rows is not None
    return rows


def build_job(
    cluster: Cluster,
    rows: BinnedRows,
    recipe: Recipe,
    code: Code | None,
    guarantee: Guarantee,
    layout: Layout | None,
    arithmetic: int,
    parent: Parent | None,
    gpu_start: bool = False,
) -> Job:
    """Return the job for these rows, with the installed XGBoost and the cluster's device."""
    if recipe.uses_queries and rows.scattered_groups:
        raise InputError(SPLIT_QUERY)
    held = rows.sets.get("validation")
    own = ("train", "validation", recipe.stopping_set)
    watched = {name: scored.dataset for name, scored in rows.sets.items() if name not in own}
    inputs = Inputs(
        dataset=rows.sets["train"].dataset,
        validation=held.dataset if held and held.split is None else None,
        recipe=recipe,
        xgboost=xgboost.__version__,
        device="cuda" if cluster.placement.device == "cuda" else "cpu",
        guarantee=guarantee,
        pinned=layout,
        arithmetic=arithmetic,
        parent=parent,
        watched=watched or None,
    )
    inputs = with_start(inputs, gpu_start=gpu_start)
    job = Job(inputs, rows.bins, rows.classes, rows.sets, code=code.pickled if code else None)
    return rows.parent_state.attach_to(job) if rows.parent_state else job


def calibration_jobs(count: Count, job: Job, parent_state: ParentState | None) -> list[Job]:
    """Return `job` as it trains on each of its `calibration_splits`, with bins of its own."""
    inputs, recipe = job.inputs, job.inputs.recipe
    plain = dict.fromkeys(("calibration", "calibration_splits", "threshold"))
    positive = None if job.classes == [0, 1] else recipe.positive
    jobs = []
    for split in recipe.calibration_splits or ():
        table = Ingested(inputs.dataset)
        rows = split_and_bin(count, table, recipe.params, split, positive, parent_state)
        own: dict[str, Any] = {"watched": None}
        own |= {"recipe": recipe.model_copy(update=plain | {"split": split})}
        if inputs.pinned:
            ranks = min(inputs.pinned.ranks, *(each.most_ranks for each in rows.sets.values()))
            own["pinned"] = Layout(ranks=ranks, threads=inputs.pinned.threads)
        fold = Job(inputs.model_copy(update=own), rows.bins, job.classes, rows.sets, code=job.code)
        fold = replace(fold, checkpoints=job.checkpoints)
        jobs.append(parent_state.attach_to(fold) if parent_state else fold)
    return jobs
