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
from orchestrator.training.reference import Sampling, watched_features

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
        features = reference.features if reference else list(_one_bucket_each(bundle))
        scores = reference.scores if reference else []
        threads = cluster.retrying(lambda: min(worker.threads for worker in cluster.workers()))
        tally = Counter(bundle, coding, features, scores, source, threads).count(cluster, frame)
    if not tally.rows:
        raise InputError(
            f"The table has no rows{' that pass the filter' if source.filter else ''}."
        )

    judge = _Judge(threshold, _FALSE_ALARMS / max(len(tally.counts), 1))
    of_features, of_scores = [], []
    for known, counts in zip(features, tally.counts, strict=False):
        column, words = columns[known.position], coding.categories[known.position]
        if reference:
            of_features.append(judge.feature(column, words, known, counts))
        else:
            of_features.append(judge.unaided(column, counts, result.rows["train"]))
    for known, counts in zip(scores, tally.counts[len(features) :], strict=True):
        name = "score" if len(outputs) == 1 else f"score of {outputs[known.position]}"
        of_scores.append(judge.score(name, known, counts))
    of_features, of_scores = _ranked(of_features), _ranked(of_scores)
    in_doubt = not _any_shifted(of_features) and _any_shifted(of_scores) and not scores[0].held_out
    if in_doubt and _may_overfit(bundle, len(outputs)):
        of_scores = [replace(s, state="unknown") if s.state == "shifted" else s for s in of_scores]
    shifted = [shift.name for shift in (*of_scores, *of_features) if shift.state == "shifted"]
    return DriftReport(
        ok=reference is not None and not shifted,
        shifted=shifted,
        model=result.model.digest,
        threshold=threshold,
        rows=tally.rows,
        training_rows=reference.rows if reference else None,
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
) -> Reference | None:
    """Take the reference of a run that recorded none, if its rows are still there."""
    store = stored_training_rows(opened, request)
    if store is None:
        return None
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


def _one_bucket_each(bundle: Bundle) -> Iterator[Distribution]:
    columns = bundle.manifest.result.inputs.dataset.table_schema.features
    for at in watched_features(bundle.model, len(columns)):
        yield Distribution(position=at, codes=[] if columns[at].is_text else None, counts=[])


class _Judge:
    def __init__(self, threshold: float, level: float) -> None:
        """A shift counts from a PSI of `threshold`, if its p-value is under `level`."""
        self._threshold, self._level = threshold, level

    def feature(self, column: Column, words: list[str], known: Distribution, now: I64) -> Shift:
        counts = {"train": np.array(known.counts), "data": now}
        moved = feature_drift(column, known.cuts or [], words, known.codes or [], counts)
        blank = 2 if column.is_text else 1
        return replace(
            _shift(moved, self._state(known, now, blank)),
            missing_in_training=moved.missing["train"],
            unseen=int(now[-2]) / int(now.sum()) if column.is_text else 0.0,
        )

    def score(self, name: str, known: Distribution, now: I64) -> Shift:
        counts = {"train": np.array(known.counts), "data": now}
        return _shift(score_drift(name, known.cuts or [], counts), self._state(known, now, 0))

    def unaided(self, column: Column, now: I64, training_rows: int) -> Shift:
        """With no reference, all that is known of the training rows is that none was unseen."""
        rows, unseen = int(now.sum()), int(now[-2]) if column.is_text else 0
        before, after = np.array([training_rows, 0.0]), np.array([rows - unseen, unseen])
        is_lost = not now[0] and self._threshold <= MAJOR
        is_shifted = is_lost or self._against(before, after, 1) == "shifted"
        state: State = "shifted" if is_shifted else "unknown"
        return Shift(column.name, state, None, int(now[-1]) / rows, unseen=unseen / rows)

    def _state(self, known: Distribution, now: I64, blank: int) -> State:
        """Rows that are like the training rows, held-out ones or a mix have not shifted."""
        before = np.array(known.counts, np.float64)
        state = self._against(before, now, blank)
        if state != "shifted" or known.held_out is None:
            return state
        held_out = np.array(known.held_out, np.float64)
        rows = min(before.sum(), held_out.sum())
        blends = (
            rows * (part * held_out / held_out.sum() + (1 - part) * before / before.sum())
            for part in _BLENDS[1:]
        )
        is_real = all(self._against(blend, now, blank) == "shifted" for blend in blends)
        return "shifted" if is_real else "expected"

    def _against(self, before: F64, now: I64, blank: int) -> State:
        """The last `blank` buckets hold no value that the model can use."""
        index, chance = psi(before / before.sum(), now / now.sum()), _p_value(before, now)
        if blank and before[:-blank].any() and not now[:-blank].any():
            # Losing all values is a major shift, even of a feature that few rows ever had.
            as_blank = (before[-blank:].sum() + 1) / (before.sum() + 1)
            index, chance = max(index, MAJOR), min(chance, as_blank ** int(now.sum()))
        if index < self._threshold:
            return "stable"
        return "shifted" if chance < self._level else "chance"


def _p_value(before: F64, now: I64) -> float:
    """Return how often two samples of one population differ this much, by the G-test."""
    table = np.array([before, now])[:, before + now > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = max(2 * xlogy(table, table / expected).sum(), 0)
    return float(chdtrc(max(table.shape[1] - 1, 1), statistic))


def _shift(moved: Drift, state: State) -> Shift:
    shift = Shift(moved.name, state, moved.psi["data"], moved.missing["data"])
    return replace(shift, buckets=moved.buckets, cuts=moved.cuts, shares=moved.shares)


def _any_shifted(shifts: list[Shift]) -> bool:
    return any(shift.state == "shifted" for shift in shifts)


def _may_overfit(bundle: Bundle, outputs: int) -> bool:
    """Return whether the model has enough leaves to score its training rows unlike any others."""
    trees = [tree for trees in Forest.of_file(bundle.model).rounds for tree in trees]
    leaves = sum(tree.values[tree.leaves].size for tree in trees) / outputs
    return leaves * _ROWS_PER_LEAF > bundle.manifest.result.rows["train"]


def _ranked(shifts: list[Shift]) -> list[Shift]:
    ranked = sorted(shifts, key=lambda s: (s.state != "shifted", -(s.psi or s.unseen + s.missing)))
    brief = (replace(s, buckets=[], cuts=[], shares={}) for s in ranked[MOST_IN_DETAIL:])
    return [*ranked[:MOST_IN_DETAIL], *brief]


def _notes(
    result: Result, reference: Reference | None, rows: int, scores: list[Shift], outputs: int
) -> Iterator[str]:
    if reference is None:
        yield (
            "The manifest has no distributions, since it is from an earlier release or of a trial "
            "or a fold, and the training rows are not in its store. Name a store that has them, "
            "or save the run anew with: replay RUN --data TABLE --out FOLDER."
        )
        return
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
