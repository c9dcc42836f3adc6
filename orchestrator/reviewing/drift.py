"""Where `drift` starts: it counts a table in a run's reference, and judges each shift."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.worker_checks import check_workers
from orchestrator.errors import DamagedError, InputError
from orchestrator.exact.arrays import I64
from orchestrator.ingest.census import take_census
from orchestrator.ingest.shards import Coding
from orchestrator.model import model_file
from orchestrator.records.manifest import Result
from orchestrator.records.reference import Distribution, Reference
from orchestrator.records.schema import Column
from orchestrator.records.workflow import Source
from orchestrator.replaying.recorded_job import ReplayRequest, checked_recipe
from orchestrator.results.assessment import Drift
from orchestrator.results.drift import DriftReport, Shift, State
from orchestrator.reviewing.assess import output_names, stored_training_rows
from orchestrator.reviewing.assessment.drift import MOST_IN_DETAIL, feature_drift, score_drift
from orchestrator.reviewing.assessment.shifts import Judge, later_times, may_overfit
from orchestrator.reviewing.tally import Counter
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.tables.readers.frames import is_dask
from orchestrator.training.label_rules import scoring_rule
from orchestrator.training.reference import Sampling

_FEW_ROWS = 200


def drift(
    opened: UnverifiedRun, request: ReplayRequest, source: Source, frame: Any, threshold: float
) -> DriftReport:
    bundle = Bundle.of(opened, request.store)
    result = bundle.manifest.result
    columns = result.inputs.dataset.table_schema.features
    outputs = output_names(result, result.inputs.recipe)
    coding = Coding(model_file.categories_of(model_file.load(bundle.model)), result.model.classes)
    reference = bundle.manifest.provenance.reference
    if reference and not _fits(reference, columns, coding, len(outputs)):
        raise DamagedError(f"{opened.name} was edited: its reference does not fit its model.")
    with connect(request.placement, request.listener, in_process=not is_dask(frame)) as cluster:
        reference = reference or _from_the_store(cluster, opened, request, bundle, coding)
        features, scores = reference.features, reference.scores
        threads = cluster.retrying(lambda: min(worker.threads for worker in cluster.workers()))
        tally = Counter(bundle, coding, features, scores, source, threads).count(cluster, frame)
    if not tally.rows:
        raise InputError(
            f"The table has no rows{' that pass the filter' if source.filter else ''}."
        )

    judge = Judge(threshold, len(tally.counts))
    like_features = {"design_effect": max((f.design_effect or 1 for f in features), default=1)}
    of_features, of_scores = [], []
    for known, counts in zip(features, tally.counts, strict=False):
        column, words = columns[known.position], coding.categories[known.position]
        of_features.append(_feature(judge, column, words, known, counts))
    for known, counts in zip(scores, tally.counts[len(features) :], strict=True):
        name = "score" if len(outputs) == 1 else f"score of {outputs[known.position]}"
        of_scores.append(_score(judge, name, known.model_copy(update=like_features), counts))
    of_features, of_scores = _ranked(of_features), _ranked(of_scores)
    in_doubt = not _any_shifted(of_features) and _any_shifted(of_scores) and not scores[0].held_out
    if in_doubt and may_overfit(bundle, len(outputs)):
        of_scores = [replace(s, state="unknown") if s.state == "shifted" else s for s in of_scores]
    shifted = [shift.name for shift in (*of_scores, *of_features) if shift.state == "shifted"]
    return DriftReport(
        ok=not shifted,
        shifted=shifted,
        model=result.model.digest,
        threshold=threshold,
        rows=tally.rows,
        training_rows=reference.rows,
        features=of_features,
        scores=of_scores,
        notes=list(_notes(result, reference, tally.rows, of_scores, len(outputs))),
    )


def _fits(reference: Reference, columns: list[Column], coding: Coding, outputs: int) -> bool:
    def is_sound(each: Distribution, buckets: int) -> bool:
        ascends = all(low < high for low, high in pairwise(each.cuts or ()))
        lists = [each.counts, each.held_out or each.counts]
        return ascends and all(len(counts) == buckets and any(counts) for counts in lists)

    def is_a_feature(each: Distribution) -> bool:
        if each.position >= len(columns) or columns[each.position].is_text == (each.codes is None):
            return False
        if each.codes is None:
            return is_sound(each, len(each.cuts or ()) + 2)
        known = all(code < len(coding.categories[each.position]) for code in each.codes)
        is_distinct = len(set(each.codes)) == len(each.codes)
        return known and is_distinct and is_sound(each, len(each.codes) + 3)

    return all(map(is_a_feature, reference.features)) and all(
        each.position < outputs and is_sound(each, len(each.cuts or ()) + 1)
        for each in reference.scores
    )


def _from_the_store(
    cluster: Cluster, opened: UnverifiedRun, request: ReplayRequest, bundle: Bundle, coding: Coding
) -> Reference:
    """Take the reference of a run that recorded none, if its rows are still there."""
    store = stored_training_rows(opened, request)
    if store is None:
        raise InputError(
            f"{opened.name} has no distributions to compare with, since it is from an earlier "
            "release or of a trial or a fold, and its store lacks the training rows. Name a store "
            "that has them, or save the run anew with: replay RUN --data TABLE --out FOLDER."
        )
    check_workers(cluster, store)
    result, recipe = bundle.manifest.result, checked_recipe(opened)
    dataset, apart = result.inputs.dataset, result.inputs.validation
    rule = scoring_rule(recipe.params, dataset.table_schema, coding.classes)
    census = take_census(cluster, store, dataset, rule, recipe.split)
    sets = {"train": census.training, "validation": census.validation}
    if apart and store.lists_chunks_of(apart):
        sets["validation"] = take_census(cluster, store, apart, rule).training
    present = {name: rows for name, rows in sets.items() if rows}
    return Sampling(cluster, present, coding).reference(result, bundle.model)


def _feature(
    judge: Judge, column: Column, words: list[str], known: Distribution, now: I64
) -> Shift:
    counts = {"train": np.array(known.counts), "data": now}
    moved = feature_drift(column, known.cuts or [], words, known.codes or [], counts)
    unseen = int(now[-2]) / int(now.sum()) if column.is_text else 0.0
    later = later_times(counts["train"], now) if column.kind == "time" else None
    if later is not None:
        known = known.model_copy(update={"held_out": later.tolist()})
    return _shift(moved, judge.state(known, now, 2 if column.is_text else 1), unseen)


def _score(judge: Judge, name: str, known: Distribution, now: I64) -> Shift:
    counts = {"train": np.array(known.counts), "data": now}
    return _shift(score_drift(name, known.cuts or [], counts), judge.state(known, now, 0))


def _shift(moved: Drift, state: State, unseen: float = 0.0) -> Shift:
    blanks = moved.missing["data"], moved.missing["train"], unseen
    psi = moved.psi["data"]
    return Shift(moved.name, state, psi, *blanks, moved.buckets, moved.cuts, moved.shares)


def _any_shifted(shifts: list[Shift]) -> bool:
    return any(shift.state == "shifted" for shift in shifts)


def _ranked(shifts: list[Shift]) -> list[Shift]:
    ranked = sorted(shifts, key=lambda s: (s.state != "shifted", -s.psi))
    brief = (replace(s, buckets=[], cuts=[], shares={}) for s in ranked[MOST_IN_DETAIL:])
    return [*ranked[:MOST_IN_DETAIL], *brief]


def _notes(
    result: Result, reference: Reference, rows: int, scores: list[Shift], outputs: int
) -> Iterator[str]:
    if rows < _FEW_ROWS:
        yield f"In {rows:,} row(s), only a gross shift can be told from chance."
    features = len(result.inputs.dataset.table_schema.features)
    if len(reference.features) < features:
        yield (
            f"Of {features:,} features, these are the {len(reference.features):,} that the model "
            "splits on most."
        )
    if len(scores) < outputs:
        yield f"Of {outputs:,} outputs, only the first {len(scores)} have a score here."
    if any(score.state == "unknown" for score in scores):
        yield (
            "The score's PSI is not judged, since no feature has shifted. So large a model may "
            "score its training rows unlike any others, and the run has no validation rows to tell."
        )
