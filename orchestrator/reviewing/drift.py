"""Where `drift` starts: it counts a table in a run's reference, and judges each shift."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import chdtrc, xlogy

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.worker_checks import check_workers
from orchestrator.errors import DamagedError, InputError
from orchestrator.exact.arrays import F64, I64
from orchestrator.ingest.census import take_census
from orchestrator.ingest.shards import Coding
from orchestrator.model import model_file
from orchestrator.model.forest import Forest
from orchestrator.records.manifest import Result
from orchestrator.records.reference import Distribution, Reference
from orchestrator.records.schema import Column
from orchestrator.records.workflow import Source
from orchestrator.replaying.recorded_job import ReplayRequest, checked_recipe
from orchestrator.results.assessment import Drift
from orchestrator.results.drift import MAJOR, DriftReport, Shift, State
from orchestrator.reviewing.assess import output_names, stored_training_rows
from orchestrator.reviewing.assessment.drift import MOST_IN_DETAIL, feature_drift, psi, score_drift
from orchestrator.reviewing.tally import Counter
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.tables.readers.frames import is_dask
from orchestrator.training.label_rules import scoring_rule
from orchestrator.training.reference import Sampling

_FALSE_ALARMS = 0.001
"""How often a table from the source of the training rows may have a shift that is called real."""
_BLENDS = np.linspace(0, 1, 11)
_FEW_ROWS = 200
_ROWS_PER_LEAF = 10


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

    judge = _Judge(threshold, _FALSE_ALARMS / max(len(tally.counts), 1))
    like_features = {"design_effect": max((f.design_effect or 1 for f in features), default=1)}
    of_features, of_scores = [], []
    for known, counts in zip(features, tally.counts, strict=False):
        column, words = columns[known.position], coding.categories[known.position]
        of_features.append(judge.feature(column, words, known, counts))
    for known, counts in zip(scores, tally.counts[len(features) :], strict=True):
        name = "score" if len(outputs) == 1 else f"score of {outputs[known.position]}"
        of_scores.append(judge.score(name, known.model_copy(update=like_features), counts))
    of_features, of_scores = _ranked(of_features), _ranked(of_scores)
    in_doubt = not _any_shifted(of_features) and _any_shifted(of_scores) and not scores[0].held_out
    if in_doubt and _may_overfit(bundle, len(outputs)):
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


class _Judge:
    def __init__(self, threshold: float, level: float) -> None:
        """A shift counts from a PSI of `threshold`, if its p-value is under `level`."""
        self._threshold, self._level = threshold, level

    def feature(self, column: Column, words: list[str], known: Distribution, now: I64) -> Shift:
        counts = {"train": np.array(known.counts), "data": now}
        moved = feature_drift(column, known.cuts or [], words, known.codes or [], counts)
        blank = 2 if column.is_text else 1
        unseen = int(now[-2]) / int(now.sum()) if column.is_text else 0.0
        return _shift(moved, self._state(known, now, blank), unseen)

    def score(self, name: str, known: Distribution, now: I64) -> Shift:
        counts = {"train": np.array(known.counts), "data": now}
        return _shift(score_drift(name, known.cuts or [], counts), self._state(known, now, 0))

    def _state(self, known: Distribution, now: I64, blank: int) -> State:
        """Rows that are like the training rows, held-out ones or a mix have not shifted."""
        effect = known.design_effect or 1
        before, after = np.array(known.counts) / effect, now / effect
        state = self._against(before, after, blank)
        if state != "shifted" or known.held_out is None:
            return state
        held_out = np.array(known.held_out) / effect
        rows = min(before.sum(), held_out.sum())
        blends = (
            rows * (part * held_out / held_out.sum() + (1 - part) * before / before.sum())
            for part in _BLENDS[1:]
        )
        is_real = all(self._against(blend, after, blank) == "shifted" for blend in blends)
        return "shifted" if is_real else "expected"

    def _against(self, before: F64, now: F64, blank: int) -> State:
        """The last `blank` buckets hold no value that the model can use."""
        index, chance = psi(before / before.sum(), now / now.sum()), _p_value(before, now)
        if blank and before[:-blank].any() and not now[:-blank].any():
            # Losing all values is a major shift, even of a feature that few rows ever had.
            as_blank = (before[-blank:].sum() + 1) / (before.sum() + 1)
            index, chance = max(index, MAJOR), min(chance, as_blank ** now.sum())
        if index < self._threshold:
            return "stable"
        return "shifted" if chance < self._level else "chance"


def _p_value(before: F64, now: F64) -> float:
    """Return how often two samples of one population differ this much, by the G-test."""
    table = np.array([before, now])[:, before + now > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = max(2 * xlogy(table, table / expected).sum(), 0)
    return float(chdtrc(max(table.shape[1] - 1, 1), statistic))


def _shift(moved: Drift, state: State, unseen: float = 0.0) -> Shift:
    blanks = moved.missing["data"], moved.missing["train"], unseen
    psi = moved.psi["data"]
    return Shift(moved.name, state, psi, *blanks, moved.buckets, moved.cuts, moved.shares)


def _any_shifted(shifts: list[Shift]) -> bool:
    return any(shift.state == "shifted" for shift in shifts)


def _may_overfit(bundle: Bundle, outputs: int) -> bool:
    """Return whether the model has enough leaves to score its training rows unlike any others."""
    trees = [tree for trees in Forest.of_file(bundle.model).rounds for tree in trees]
    leaves = sum(tree.values[tree.leaves].size for tree in trees) / outputs
    return leaves * _ROWS_PER_LEAF > bundle.manifest.result.rows["train"]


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
