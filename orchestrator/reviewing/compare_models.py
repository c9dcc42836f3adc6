"""Champion against challenger: two models on the same rows of one table."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError, StoreError, quoted
from orchestrator.events import Listener
from orchestrator.exact.arrays import F32
from orchestrator.ingest.census import take_census
from orchestrator.ingest.folds import find_strata
from orchestrator.ingest.overlap import count_overlap
from orchestrator.ingest.shards import Coding, Rows, RowSet, decoded
from orchestrator.model import model_file
from orchestrator.records.lineage import Overlap
from orchestrator.records.manifest import Result
from orchestrator.records.objectives import (
    EXACT_METRICS,
    OBJECTIVES,
    RANKING_METRICS,
    is_maximised,
    metric_family,
)
from orchestrator.records.recipe import check_roles, output_count, resolve_metrics
from orchestrator.records.schema import Schema
from orchestrator.records.workflow import Source
from orchestrator.results.assessment import Estimate
from orchestrator.results.differences import Comparison, Contest
from orchestrator.reviewing.assessment import metric_choice
from orchestrator.reviewing.assessment.scored import Scored
from orchestrator.reviewing.stored_rows import inputs_for
from orchestrator.runs.bundle import Bundle
from orchestrator.store.store import Store
from orchestrator.tables.readers.frames import is_dask
from orchestrator.tables.types.recorded import Known, difference
from orchestrator.tables.values.categories import unseen_notice
from orchestrator.tables.values.codes import Vocabulary
from orchestrator.training.label_rules import scoring_rule
from orchestrator.training.reading import Tables, workspace
from orchestrator.training.scoring import Scoring, on_all_workers, predictor, scoring_of
from orchestrator.training.stored_datasets import markers

_REFUSAL = "The models cannot be scored against each other"


@dataclass(frozen=True)
class ComparisonRequest:
    source: Source
    frame: Any
    metrics: list[str]
    placement: Placement
    listener: Listener


@dataclass(frozen=True)
class Contestant:
    scoring: Scoring
    schema: Schema
    """The columns that it was trained on. The rows store those of both models."""


def compare_models(
    bundles: Sequence[Bundle], stores: Sequence[Store], request: ComparisonRequest
) -> Comparison:
    """Score both models. The table is read as A's data was, with A's weights and groups."""
    results = a, b = [bundle.manifest.result for bundle in bundles]
    _check_alike(a, b)
    schema, names = _both_schemas(a, b), _metrics(a, b, request.metrics)
    recipe = a.inputs.recipe
    asked = recipe.model_copy(update={"params": recipe.params | {"eval_metric": names}})
    check_roles(asked, a.inputs.dataset.table_schema)
    contestants = [_contestant(bundle, names, a) for bundle in bundles]
    source, theirs = (request.source.like(b.manifest.provenance.workflow.data) for b in bundles)
    if markers(source) != markers(theirs):
        raise InputError(
            f"{_REFUSAL}: A takes {quoted(source.missing or [])} as missing, and B takes "
            f"{quoted(theirs.missing or [])}, or in other columns. Set missing and missing_in for "
            "both, or evaluate each on its own."
        )
    rule = scoring_rule(recipe.params, schema, a.model.classes)
    known = _known_to_both(bundles, contestants)
    connection = connect(request.placement, request.listener, in_process=not is_dask(request.frame))
    with connection as cluster, workspace(cluster, None) as store:
        if source.filter and request.source.filter is None:
            cluster.notify(
                "The filter of A's training data applies. Set filter to [] to score all rows."
            )
        tables = Tables(cluster, store, {"data": request.frame}, known=known)
        rows = tables.scored("data", source, schema, rule, by_query=asked.uses_queries)
        unseen = [
            f"For {name}: {notice}"
            for name, contestant in zip("AB", contestants, strict=True)
            for notice in _check_rows(cluster, rows, contestant)
        ]
        contests = on_all_workers(cluster, compare_rank, (contestants, rows), rows.most_ranks)
        overlaps = {
            name: _trained_on(cluster, result, home, rows)
            for name, result, home in zip("AB", results, stores, strict=True)
        }
    seen = {name: overlap.rows if overlap else None for name, overlap in overlaps.items()}
    notes = [*_leak_notes(overlaps), *unseen, *_differing_roles(a, b)]
    return Comparison(rows.rows, contests, seen, notes)


def _known_to_both(bundles: Sequence[Bundle], contestants: list[Contestant]) -> Known:
    a, b = (
        Known.of(bundle.manifest.provenance.types, each.schema, each.scoring.coding.categories)
        for bundle, each in zip(bundles, contestants, strict=True)
    )
    found = difference(a.types, b.types, contestants[0].schema)
    if found:
        raise InputError(f"{_REFUSAL}: for A, {found} as for B. Evaluate each on its own.")
    words = dict(b.categories)
    for name, own in a.categories.items():
        words[name] = Vocabulary(sorted(own.spelled | words.get(name, own).spelled))
    return Known((b.types or {}) | (a.types or {}) or None, words)


def _check_rows(cluster: Cluster, rows: RowSet, contestant: Contestant) -> Iterator[str]:
    """Refuse labels that a model cannot take, and yield a notice of categories new to it."""
    scoring, schema = contestant.scoring, rows.dataset.table_schema
    features = zip(contestant.schema.dense_features, scoring.coding.categories, strict=False)
    trained_words = {feature.name: words for feature, words in features if feature.is_text}
    known = [trained_words.get(feature.name, []) for feature in schema.dense_features]
    rule = scoring_rule(scoring.params, schema, scoring.coding.classes)
    unseen = take_census(cluster, rows.store, rows.dataset, rule, known=known).unseen
    for name, count in unseen.items():
        if name in trained_words:
            yield unseen_notice(name, count)


def _check_alike(a: Result, b: Result) -> None:
    """Refuse models that do not predict the same thing, or cannot read the same table."""

    def facts(result: Result) -> dict[str, object]:
        recipe, schema = result.inputs.recipe, result.inputs.dataset.table_schema
        return {
            "label": [column.name for column in schema.only("label").columns],
            "label's type": [column.kind for column in schema.only("label").columns],
            "task": recipe.objective.task,
            "classes, with the positive one last,": result.model.classes,
            "number of outputs": output_count(recipe.params),
            "kind of features": "sparse" if schema.sparse else "columns",
            "wide vector": schema.vector
            and [schema.vector.name, schema.sparse, *(c.name for c in schema.beside)],
        }

    first, second = facts(a), facts(b)
    what = next((what for what in first if first[what] != second[what]), None)
    if what:
        raise InputError(
            f"{_REFUSAL}: A has the {what} {quoted(first[what])}, and B has {quoted(second[what])}."
        )


def _both_schemas(a: Result, b: Result) -> Schema:
    """Return the columns that either model needs, with the label, weights and groups of A."""
    first, second = (result.inputs.dataset.table_schema.for_scoring() for result in (a, b))
    inputs = second.only("feature", "base_margin", "exposure").columns
    added = [column for column in inputs if column not in first.columns]
    columns = sorted([*first.columns, *added], key=lambda column: column.role != "feature")
    return first.model_copy(
        update={
            "columns": columns,
            "sparse": max(first.sparse or 0, second.sparse or 0) or None,
            "lengths": (second.lengths or {}) | (first.lengths or {}) or None,
        }
    )


def _metrics(a: Result, b: Result, asked: list[str]) -> list[str]:
    recipes = a.inputs.recipe, b.inputs.recipe
    names = resolve_metrics(asked, recipes[0].params, "metrics") or metric_choice.shared(*recipes)
    if not asked and not a.inputs.dataset.table_schema.names("group"):
        names = [name for name in names if metric_family(name) not in RANKING_METRICS]
    for name in names:
        fits = metric_choice.fits_both(name, *(recipe.params for recipe in recipes))
        if not fits or metric_family(name) not in EXACT_METRICS:
            raise InputError(f"{_REFUSAL} by {quoted(name)}: it does not mean the same for both.")
    if not names:
        raise InputError(f"{_REFUSAL}: no metric means the same for both. Name one to use.")
    return names


def _contestant(bundle: Bundle, names: list[str], a: Result) -> Contestant:
    result = bundle.manifest.result
    coding = Coding(model_file.categories_of(model_file.load(bundle.model)), result.model.classes)
    recorded = scoring_of(result, bundle.model, coding)
    gain = {k: v for k, v in a.inputs.recipe.params.items() if k == "ndcg_exp_gain"}
    scoring = replace(recorded, params=recorded.params | gain, metrics=names)
    return Contestant(scoring, result.inputs.dataset.table_schema)


def _differing_roles(a: Result, b: Result) -> Iterator[str]:
    for role in ("weight", "group"):
        first, second = (result.inputs.dataset.table_schema.names(role) for result in (a, b))
        if first != second:
            used = f"by A's column {quoted(first[0])}" if first else "without one, as A was trained"
            yield f"The runs differ in their {role} column. Both are measured {used}."


def _trained_on(cluster: Cluster, result: Result, store: Store, rows: RowSet) -> Overlap | None:
    """Look for the table's rows among a model's training rows, if its store still has them."""
    dataset, split = result.inputs.dataset, result.inputs.recipe.split
    with suppress(InputError, StoreError):
        if store.lists_chunks_of(dataset):
            strata = None
            if split and split.stratified:
                strata = find_strata(cluster, store, dataset, split)
            trained = RowSet(store, dataset, split, False, [], strata=strata)
            columns = dataset.table_schema.only("feature", "label").columns
            return count_overlap(cluster, [trained], {"": rows}, by_id=False, columns=columns)[""]
    return None


def _leak_notes(overlaps: Mapping[str, Overlap | None]) -> Iterator[str]:
    for name, overlap in overlaps.items():
        if overlap is None:
            yield f"The training rows of {name} cannot be read, so some may be in the table."
        elif overlap.is_leak:
            yield (
                f"{overlap.rows:,} of the table's {overlap.of:,} rows have the features and the "
                f"label of a row that {name} was trained on, which flatters it."
            )


def compare_rank(task: tuple[list[Contestant], RowSet], comm: Communicator) -> list[Contest]:
    contestants, row_set = task
    schema, classes = row_set.dataset.table_schema, contestants[0].scoring.coding.classes
    predictors = [predictor(contestant.scoring, comm.threads) for contestant in contestants]
    blocks: list[Rows] = []
    margins: list[list[F32]] = [[] for _ in contestants]
    for chunk, which in row_set.map_chunks(lambda *read: read, comm.rank, comm.size, comm.threads):
        labels = replace(decoded(chunk, schema, {}, classes), base_margin=None, exposure=None)
        blocks.append(labels.without_features()[which])
        for contestant, margins_of, parts in zip(contestants, predictors, margins, strict=True):
            categories = contestant.scoring.coding.categories
            features, base_margin, exposure = inputs_for(
                chunk, schema, contestant.schema, categories
            )
            inputs = replace(labels, features=features, base_margin=base_margin, exposure=exposure)
            parts.append(margins_of(inputs[which]))
    rows, contests = Rows.join(blocks), []
    if OBJECTIVES[contestants[0].scoring.params["objective"]].task == "ranking":
        row_set.check_query_weights(rows)
    with comm.connected(), ThreadPoolExecutor(comm.threads) as pool, np.errstate(all="ignore"):
        a, b = (
            Scored.of(rows, np.concatenate(parts), contestant.scoring.params, comm, pool).measure(
                contestant.scoring.metrics
            )
            for contestant, parts in zip(contestants, margins, strict=True)
        )
        for name in a:
            first, second = (m[name].of_metric(name, comm.allreduce) for m in (a, b))
            difference = (b[name] - a[name]).estimate(comm.allreduce)
            contests.append(Contest(name, first, second, difference, _better(name, difference)))
    return contests


def _better(metric: str, difference: Estimate) -> str | None:
    if difference.low is None or difference.high is None or difference.low <= 0 <= difference.high:
        return None
    return "B" if (difference.low > 0) == is_maximised(metric) else "A"
