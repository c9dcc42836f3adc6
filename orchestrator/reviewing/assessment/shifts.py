"""Whether a PSI is a real shift: the one rule of `drift`, `validate` and the report."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, xlogy

from orchestrator.exact.arrays import F64, Array
from orchestrator.model.forest import Forest
from orchestrator.records.reference import Distribution
from orchestrator.results.assessment import Drift, ModelValidation
from orchestrator.results.drift import MAJOR, MODERATE, Grade, State
from orchestrator.reviewing.assessment.drift import psi
from orchestrator.runs.bundle import Bundle

_FALSE_ALARMS = 0.001
"""How often rows from the source of the training rows may have a shift that is called real."""
_BLENDS = np.linspace(0, 1, 11)
_ROWS_PER_LEAF = 10


class Judge:
    def __init__(self, threshold: float, tests: int) -> None:
        """A shift counts from a PSI of `threshold`, unless one of so many `tests` would show it."""
        self._threshold, self._level = threshold, _FALSE_ALARMS / max(tests, 1)

    def state(self, known: Distribution, now: Array, blank: int) -> State:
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
        if _is_lost(before, now, blank):
            # Losing all values is a major shift, even of a feature that few rows ever had.
            as_blank = (before[-blank:].sum() + 1) / (before.sum() + 1)
            index, chance = max(index, MAJOR), min(chance, as_blank ** now.sum())
        if index < self._threshold:
            return "stable"
        return "shifted" if chance < self._level else "chance"


def later_times(before: Array, now: Array) -> Array | None:
    """If a set has only the latest times, return the counts to expect of any later rows."""
    if now[:-2].any() or not now[-2]:
        return None
    return np.append(np.zeros_like(before[2:]), [before[:-1].sum(), before[-1]])


def _is_lost(before: Array, now: Array, blank: int) -> bool:
    return bool(blank and before[:-blank].any() and not now[:-blank].any())


def _p_value(before: F64, now: F64) -> float:
    """Return how often two samples of one population differ this much, by the G-test."""
    table = np.array([before, now])[:, before + now > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = max(2 * xlogy(table, table / expected).sum(), 0)
    return float(chdtrc(max(table.shape[1] - 1, 1), statistic))


def may_overfit(bundle: Bundle, outputs: int) -> bool:
    """Return whether the model has enough leaves to score its training rows unlike any others."""
    trees = [tree for trees in Forest.of_file(bundle.model).rounds for tree in trees]
    leaves = sum(tree.values[tree.leaves].size for tree in trees) / outputs
    return leaves * _ROWS_PER_LEAF > bundle.manifest.result.rows["train"]


def with_states(assessment: ModelValidation, bundle: Bundle) -> ModelValidation:
    """Say of each feature and score, in each set, whether it has shifted."""
    if not assessment.scores:
        return assessment
    grader = _Grader(assessment, bundle)
    features = [replace(each, states=grader.feature(each)) for each in assessment.features]
    moved = {n for f in features for n, s in f.states.items() if s in ("shifted", "moderate")}
    scores = [replace(each, states=grader.score(each, moved)) for each in assessment.scores]
    return replace(assessment, features=features, scores=scores)


class _Grader:
    def __init__(self, assessment: ModelValidation, bundle: Bundle) -> None:
        result, reference = bundle.manifest.result, bundle.manifest.provenance.reference
        self._bundle, self._sets = bundle, assessment.sets
        tests = (len(assessment.features) + len(assessment.scores)) * (len(self._sets) - 1)
        self._major, self._moderate = Judge(MAJOR, tests), Judge(MODERATE, tests)
        columns, split = result.inputs.dataset.table_schema.features, result.inputs.recipe.split
        self._texts = {column.name for column in columns if column.is_text}
        self._times = {column.name for column in columns if column.kind == "time"}
        recorded = [f for f in reference.features if f.position < len(columns)] if reference else []
        self._recorded = {columns[each.position].name: each for each in recorded}
        train = self._sets["train"]
        # Where no design effect is recorded, a group counts as one row.
        effects = [each.design_effect or 1 for each in recorded]
        self._effect = max(effects, default=train.rows // (train.groups or train.rows))
        self._split_on = split and split.column
        is_random = split and not split.column
        self._drawn = result.rows.keys() - result.holdouts.keys() if is_random else set()
        self._outputs = len(result.model.start_margin)

    def feature(self, drift: Drift) -> dict[str, Grade]:
        blank = 2 if drift.name in self._texts and drift.shares else 1
        recorded = self._recorded.get(drift.name)
        states: dict[str, Grade] = dict.fromkeys(drift.psi, "stable")
        for name, index in drift.psi.items():
            before, now = self._counts(drift, "train"), self._counts(drift, name)
            is_lost = _is_lost(before, now, blank)
            if index < MODERATE and not is_lost:
                continue
            effect = (recorded.design_effect or 1) if recorded else self._effect
            has_words = blank == 2 and len(before) > blank
            usual = _with_new_categories(before, recorded) if has_words else None
            if drift.name in self._times:
                usual = later_times(before, now)
            states[name] = self._grade(before, now, blank, usual, effect)
            by_design = name in self._drawn or drift.name == self._split_on
            if states[name] == "stable":  # its buckets were not kept
                states[name] = "unknown"
            elif states[name] != "chance" and by_design and not is_lost:
                states[name] = "expected"
        return states

    def score(self, drift: Drift, moved: set[str]) -> dict[str, Grade]:
        """`moved` are the sets in which a feature has shifted."""
        before, states = self._counts(drift, "train"), {}
        for name in drift.psi:
            has_usual = name != "validation" and "validation" in drift.psi.keys() - moved
            usual = self._counts(drift, "validation") if has_usual else None
            state = self._grade(before, self._counts(drift, name), 0, usual, self._effect)
            if state in ("shifted", "moderate") and name not in moved:
                if name in self._drawn:
                    state = "expected"
                elif usual is None and may_overfit(self._bundle, self._outputs):
                    state = "unknown"
            states[name] = state
        return states

    def _counts(self, drift: Drift, name: str) -> Array:
        shares = drift.shares.get(name) or [1 - drift.missing[name], drift.missing[name]]
        return np.array([round(share * self._sets[name].rows) for share in shares])

    def _grade(
        self, before: Array, now: Array, blank: int, usual: Array | None, effect: int
    ) -> Grade:
        held_out = None if usual is None else usual.tolist()
        known = Distribution(
            position=0, counts=before.tolist(), held_out=held_out, design_effect=effect
        )
        if self._major.state(known, now, blank) == "shifted":
            return "shifted"
        state = self._moderate.state(known, now, blank)
        return "moderate" if state == "shifted" else state


def _with_new_categories(counts: Array, recorded: Distribution | None) -> Array | None:
    """Return the counts to expect of new rows, some of whose rare categories will be unseen."""
    if not (recorded and recorded.held_out and recorded.held_out[2:] and any(recorded.held_out)):
        return None
    new = min(round(counts.sum() * recorded.held_out[-2] / sum(recorded.held_out)), counts[-3])
    return np.append(counts[:-3], counts[-3:] + np.array([-new, new, 0]))
