"""Assessing a recorded run: what to measure, on which rows, and whether the record agrees."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.in_process import InProcess
from orchestrator.errors import DamagedError, InputError, StoreError, is_outage, quoted, suggest
from orchestrator.ingest.shards import Coding, RowSet
from orchestrator.model import model_file
from orchestrator.model.forest import Forest
from orchestrator.records.manifest import Manifest, Result
from orchestrator.records.recipe import Recipe, output_levels
from orchestrator.records.schema import Bins, Column, Schema, column_named
from orchestrator.records.workflow import Review, Source
from orchestrator.replaying import changes
from orchestrator.replaying.recorded_job import (
    ReplayRequest,
    checked_recipe,
    recorded_data,
    store_with_rows,
)
from orchestrator.results.assessment import ModelValidation, SetFigures
from orchestrator.results.verdicts import Change
from orchestrator.reviewing.assessment import metric_choice
from orchestrator.reviewing.assessment.explanations import sample_rows
from orchestrator.reviewing.assessment.rank import MOST_CONFUSED, Task, assess_rank
from orchestrator.reviewing.assessment.segments import (
    Segmentation,
    Spread,
    day_of,
    ranges_from,
    segmentation,
    survey,
)
from orchestrator.reviewing.evaluate import read_to_score
from orchestrator.reviewing.findings import with_findings
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.store.store import Store
from orchestrator.tables.readers.frames import is_dask
from orchestrator.training.buckets import BUCKETS
from orchestrator.training.reading import segments_of, workspace
from orchestrator.training.scoring import Scoring, on_all_workers, scoring_of

LATER = "later"
MOST_OUTPUTS = 12
_MOST_UNASKED = 4
_MOST_SEARCHED = 12
_MOST_WORDS_SEARCHED = 30
_TOLERANCE = 1e-4
"""Another XGBoost or device may add the trees up in another order, and move a metric a little."""


def assess(
    opened: UnverifiedRun,
    request: ReplayRequest,
    by: Sequence[str] | None,
    later: tuple[Source, Any] | None = None,
) -> ModelValidation:
    """Measure the model on each set. With no `by`, the workflow or else the stored columns say.

    `later` is one more table, which is measured alone if the training rows are not at hand.
    """
    bundle, recipe = Bundle.of(opened, request.store), checked_recipe(opened)
    manifest, result = bundle.manifest, bundle.manifest.result
    edits = list(changes.edits(manifest, None))
    if edits:
        raise DamagedError(f"{opened.name} was edited: {edits[0].detail}.")
    asked = asked_columns(manifest, by)
    is_alone = later and not (request.sources or stored_training_rows(opened, request))
    differing: list[Change] = []
    booster = model_file.load(bundle.model)
    coding = Coding(model_file.categories_of(booster), result.model.classes)
    main, others = metric_choice.main_and_others(recipe)
    recorded = scoring_of(result, bundle.model, coding)
    scoring = replace(recorded, params=recorded.params | recipe.params, metrics=[*main, *others])
    on_cpus = replace(request, placement=replace(request.placement, device="cpu"))
    store = None if is_alone else store_with_rows(opened, request)
    lazy = any(is_dask(table[1]) for table in (*request.sources.values(), later) if table)
    with ExitStack() as stack:
        sets: dict[str, RowSet] = {}
        if store is None:
            bins, placement = None, on_cpus.placement
            cluster = stack.enter_context(connect(placement, request.listener, in_process=not lazy))
        else:
            reading = recorded_data(opened, on_cpus, store, differing, in_process=not lazy)
            data = stack.enter_context(reading)
            cluster, (sets, bins) = data.cluster, data.sets(recipe, BUCKETS)
        if differing:
            raise InputError(f"The run cannot be validated, because {differing[0].detail}.")
        if later:
            deciding = LATER if LATER not in result.rows else f"{LATER} (given)"
            # Its rows go to a store that lasts, only if the workers might not reach another.
            scratch = None if isinstance(cluster, InProcess) else request.store
            into = stack.enter_context(workspace(cluster, scratch))
            by_columns = _later_segments(manifest, asked)
            sets[deciding] = read_to_score(
                cluster, into, manifest, recipe, coding, deciding, *later, by_columns
            )
        else:
            deciding = next((name for name in sets if name in result.holdouts), list(sets)[-1])
        features = _features_to_search(manifest, coding, bins) if asked is None else {}
        segments, searched, dates = _segments_and_dates(cluster, manifest, sets, asked, features)
        classes, outputs = _class_names(result), output_names(result, recipe)
        task = Task(
            scoring=scoring,
            sets=sets,
            bins=bins,
            main_metrics=main,
            judges=metric_choice.judges(recipe, main),
            classes=classes,
            outputs=dict(list(enumerate(outputs))[:MOST_OUTPUTS]),
            segments=segments,
            searched=searched,
            dates=dates,
            explained=deciding,
            sample_rows=sample_rows(
                Forest.of_file(bundle.model), booster.num_features(), len(result.model.start_margin)
            ),
        )
        figures = on_all_workers(cluster, assess_rank, task, next(iter(sets.values())).most_ranks)
    assert figures is not None
    objections = {
        name: list(_against_record(name, own, result, recorded))
        for name, own in figures.sets.items()
        if not (later and name == deciding)
    }
    checks_all = set(recipe.metrics) <= {*recorded.exact} & {*scoring.metrics}
    assessment = ModelValidation(
        model=result.model.digest,
        task=recipe.objective.task,
        classes=classes,
        exposure=next(iter(result.inputs.dataset.table_schema.names("exposure")), None),
        deciding_set=deciding,
        main_metrics=main,
        sets=figures.sets,
        segments={
            name: each.names
            for name, each in segments.items()
            if name not in searched or any(name in own.segments for own in figures.sets.values())
        },
        features=figures.features,
        scores=figures.scores,
        explanation=figures.explanation,
        confirmed=[name for name, sentences in objections.items() if checks_all and not sentences],
        contradictions=[sentence for sentences in objections.values() for sentence in sentences],
        notes=list(_notes(result, recipe, task, figures.sets, outputs)),
        threshold=recipe.threshold,
        searched=searched,
        skill_metric=task.judges[0],
        objective=recipe.params["objective"],
        weight=next(iter(result.inputs.dataset.table_schema.names("weight")), None),
    )
    return with_findings(assessment, bundle)


def stored_training_rows(opened: UnverifiedRun, request: ReplayRequest) -> Store | None:
    """Return the run's store, if that can be read and has its training rows."""
    try:
        store = opened.store(request.store)
        return store if store.lists_chunks_of(opened.manifest.result.inputs.dataset) else None
    except StoreError as error:
        if request.store is not None or is_outage(error):
            raise
        return None


def _later_segments(manifest: Manifest, asked: list[str] | None) -> list[Column]:
    workflow = manifest.provenance.workflow.model_copy(update={"review": Review(by=asked or None)})
    return segments_of(workflow, manifest.result.inputs.dataset.table_schema)


def asked_columns(manifest: Manifest, by: Sequence[str] | None) -> list[str] | None:
    """Return the columns that `by` or else the workflow names, and refuse any not stored."""
    review = manifest.provenance.workflow.review
    schema = manifest.result.inputs.dataset.table_schema
    asked = review.by if by is None and review else by
    unknown = [name for name in asked or () if not column_named(schema, name)]
    if unknown:
        hint = suggest(unknown[0], [column.name for column in schema.columns])
        advice = " To store a column without training on it, list it under data.keep."
        raise InputError(
            f"The run stores no column {quoted(unknown[0])} to give metrics by.{hint}{advice}"
        )
    return None if asked is None else list(dict.fromkeys(asked))


def _features_to_search(
    manifest: Manifest, coding: Coding, bins: Bins | None
) -> dict[str, Segmentation | None]:
    """Return the first features of few values, and then others with their training deciles."""
    features = manifest.result.inputs.dataset.table_schema.dense_features
    words = zip(features, coding.categories, strict=False)
    numbers = list(zip(features, bins.edges if bins else (), strict=False))
    found = [
        *((each.name, None) for each, known in words if 1 < len(known) <= _MOST_WORDS_SEARCHED),
        *((each.name, None) for each, edges in numbers if 1 < len(edges) <= BUCKETS),
        *(
            (each.name, ranges_from(np.array(edges[1:-1], np.float32).tolist(), each.kind))
            for each, edges in numbers
            if len(edges) > BUCKETS
        ),
    ]
    return dict(found[:_MOST_SEARCHED])


def _segments_and_dates(
    cluster: Cluster,
    manifest: Manifest,
    sets: Mapping[str, RowSet],
    asked: list[str] | None,
    features: Mapping[str, Segmentation | None],
) -> tuple[dict[str, Segmentation], list[str], dict[str, dict[str, tuple[str, str]]]]:
    """Unasked, metrics go by the columns that are stored for no other use, if they are narrow.

    `features` are added, and named in the second result.
    """
    schema = manifest.result.inputs.dataset.table_schema
    times = [column.name for column in schema.columns if column.kind == "time"]
    names = [*schema.names("partition"), *schema.names("keep"), *times] if asked is None else asked
    surveyed = [*names, *times, *(name for name, ranges in features.items() if not ranges)]
    kinds = {name: c.kind for name in surveyed if (c := column_named(schema, name))}

    def stored_in(table_schema: Schema) -> list[Column]:
        columns = (column_named(table_schema, name) for name in kinds)
        return [column for column in columns if column and column.kind == kinds[column.name]]

    stored = {name: stored_in(rows.dataset.table_schema) for name, rows in sets.items()}
    spreads = survey(cluster, sets, stored)
    whole = {n: sum((each[n] for each in spreads.values() if n in each), Spread()) for n in kinds}
    if asked is None:
        fitting = (n for n in dict.fromkeys(names) if whole[n].is_narrow or kinds[n] == "time")
        names = list(fitting)[:_MOST_UNASKED]
    segments = {name: segmentation(name, kinds[name], whole[name]) for name in names}
    searched = {
        name: ranges or segmentation(name, kinds[name], whole[name])
        for name, ranges in features.items()
        if name not in names and (ranges or whole[name].words is not None)
    }
    dates = {
        set_name: {
            name: (day_of(spread.lowest[0]).isoformat(), day_of(spread.highest).isoformat())
            for name, spread in each.items()
            if kinds[name] == "time" and spread.lowest.size
        }
        for set_name, each in spreads.items()
    }
    return segments | searched, list(searched), dates


def _class_names(result: Result) -> list[str] | None:
    several = result.inputs.dataset.table_schema.targets
    return None if several or not result.model.classes else list(map(str, result.model.classes))


def output_names(result: Result, recipe: Recipe) -> list[str]:
    schema, classes = result.inputs.dataset.table_schema, _class_names(result)
    levels = output_levels(recipe.params)
    if levels:
        return [f"{recipe.objective.loss} {level:g}" for level in levels]
    if classes:
        return classes if recipe.objective.task == "multiclass" else classes[-1:]
    return [label.name for label in schema.targets or [schema.label]]


def _against_record(
    name: str, figures: SetFigures, result: Result, recorded: Scoring
) -> Iterator[str]:
    """Yield a sentence for each figure of a set that the manifest has otherwise."""
    rows = result.rows.get(name)
    if rows != figures.rows:
        yield f"The manifest records {rows} rows in {quoted(name)}, but there are {figures.rows}."
    for metric, was in result.metrics.get(name, {}).items():
        if metric in figures.metrics and metric in recorded.exact:
            now = figures.metrics[metric].value
            pair = np.array([was, now], np.float64).tolist()
            if was != now and not math.isclose(*pair, rel_tol=_TOLERANCE, abs_tol=1e-9):
                yield (
                    f"The manifest records {metric} {pair[0]:.6g} for {quoted(name)}, "
                    f"but the model gives {pair[1]:.6g} on those rows."
                )


def _notes(
    result: Result, recipe: Recipe, task: Task, sets: Mapping[str, SetFigures], outputs: list[str]
) -> Iterator[str]:
    if task.explained == "train":
        yield "With no validation set or holdout, nothing shows how it does on new rows."
    elif task.explained == recipe.stopping_set and recipe.early_stopping:
        yield "The validation rows chose the best round, which flatters their figures a little."
    if recipe.calibration and not recipe.calibration_splits and recipe.stopping_set in sets:
        yield f"The calibration was fitted on the {recipe.stopping_set} rows, which flatters it."
    if "train" not in sets:
        yield "The run's own rows are not at hand, so there is no PSI here. drift gives it."
    for name in result.holdouts if "train" in sets else ():
        if name not in sets:
            yield f"Holdout {quoted(name)} is not in the store, and is left out."
    for metric in recipe.metrics:
        if metric not in task.scoring.metrics:
            yield f"The metric {quoted(metric)} is not computed again here. A replay does that."
    for column in task.segments:
        lacking = [quoted(name) for name, figures in sets.items() if column not in figures.segments]
        if lacking and column not in task.searched:
            yield (
                f"Column {quoted(column)} is not stored for {', '.join(lacking)}. "
                "A run stores it there if its workflow lists it under review.by."
            )
    if outputs[MOST_OUTPUTS:]:
        yield (
            f"Of {len(outputs):,} outputs, only the first {MOST_OUTPUTS} have curves, PSI and "
            "explanations of their own. The metrics are over all."
        )
    if len(task.classes or ()) > MOST_CONFUSED:
        yield f"With more than {MOST_CONFUSED} classes, there is no confusion matrix."
