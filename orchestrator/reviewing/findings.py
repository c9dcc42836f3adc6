"""Drawing a run's findings from its manifest and from the figures of all of its sets.

A warning needs an effect that is large enough to decide on, and that chance does not explain.
"""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.display.assessment import metrics, parts, stability
from orchestrator.display.assessment.parts import amount, percent
from orchestrator.errors import listed, quoted
from orchestrator.records.cautions import cautions_of
from orchestrator.records.manifest import Manifest
from orchestrator.records.objectives import is_maximised
from orchestrator.results.assessment import Band, Drift, ModelValidation, Outcome, SetFigures
from orchestrator.results.findings import Finding, Kind, merged, of_cautions, ranked, warnings_among
from orchestrator.reviewing.assessment.drift import UNSEEN
from orchestrator.reviewing.assessment.shifts import with_states
from orchestrator.runs.bundle import Bundle

_WIDER = 3.29 / 1.96
"""From a 95% interval to one of 99.9%, since a page makes many comparisons."""
_SLIGHT_GAIN, _SLIGHT_SAVING = 0.1, 0.025
"""The skill of an AUC of 0.55, and the share of a loss that is as little."""
_BIAS, _BIAS_IN_DEVIATIONS = 0.1, 0.5
"""How far a mean may be off: as a share of itself, and in standard deviations of the residuals."""
_MISCALIBRATION, _MISCOVERAGE = 0.1, 0.05
"""How far probabilities may be off on average, and how far a quantile's coverage."""
_PREDICT_MEANS = ("squared", "logistic", "softmax", "poisson", "gamma", "tweedie")
_NAME = 30
"""The characters of a name that a headline has room for."""


def recorded(manifest: Manifest) -> list[Finding]:
    found = of_cautions(cautions_of(manifest.provenance.warnings, manifest.provenance.overlap))
    for name, each in (manifest.provenance.overlap or {}).items():
        if each.rows > each.of / 2 and not each.is_leak:
            headline = f"The columns are too coarse to rule out a leak in {_on(name)}."
            detail = (
                f"{percent(each.rows / each.of)} of its rows equal a training row, and chance "
                f"would explain {percent(each.repeated)}. A column of ids would tell copies apart."
            )
            found.append(Finding("note", headline, detail, name, "coarse", claimed=True))
    return found


def as_a_trial(manifest: Manifest) -> Finding | None:
    """A search's folder stands for its winner, whose own manifest knows only that it competed."""
    part_of = manifest.provenance.part_of
    if part_of is None or part_of.trial is None:
        return None
    headline = f"This is trial {part_of.trial} of search {part_of.id[:12]}."
    detail = "Validation scores chose the winner, so the winner's is optimistic."
    return Finding("note", headline, detail, subject="trial", claimed=True)


def with_findings(assessment: ModelValidation, bundle: Bundle) -> ModelValidation:
    assessment = with_states(assessment, bundle)
    headline = "A recorded figure did not come out again."
    found = [Finding("check", headline, text, subject=text) for text in assessment.contradictions]
    found += filter(None, [*recorded(bundle.manifest), as_a_trial(bundle.manifest)])
    # The training rows flatter a model, so they speak only where no others do.
    held = {n: s for n, s in assessment.sets.items() if n != "train"} or assessment.sets
    predicts_means = bundle.manifest.result.inputs.recipe.objective.loss in _PREDICT_MEANS
    leaky = {each.set for each in found if each.kind == "leak"}
    honest = {name: figures for name, figures in held.items() if name not in leaky}
    is_proven = any(each.skill and each.skill.state == "better" for each in honest.values())
    for name, figures in held.items():
        unskilled = [*_no_skill(name, figures, is_proven)] or [
            *_lost_skill(assessment, name, honest)
        ]
        found += [*unskilled, *_drift(assessment, name)]
        if not warnings_among(unskilled):  # of a useless model, the rest goes without saying
            off = _miscalibration(assessment, name) if predicts_means else _coverage(name, figures)
            found += ranked(off)[:1]
    on_train = assessment.sets.get("train")
    if on_train and not any(each.kind == "skill" for each in found):
        found += warnings_among(_no_skill("train", on_train, True))
    found += merged((_weak_segments(name, figures) for name, figures in held.items()), "set")
    return replace(assessment, findings=ranked(found))


def _on(name: str) -> str:
    return name if name in ("train", "validation") else quoted(name, _NAME)


def _skill(figures: SetFigures, metric: str, value: float | None) -> float | None:
    """Return the share of the way from no trees to a perfect score that `value` goes."""
    baseline, perfect = figures.baseline.get(metric), 1 if is_maximised(metric) else 0
    if value is None or baseline is None or baseline == perfect:
        return None
    return (value - baseline) / (perfect - baseline)


def _no_skill(name: str, figures: SetFigures, is_proven: bool) -> Iterator[Finding]:
    """Too few rows are no warning, unless they look bad and no other set shows any skill."""
    skill = figures.skill
    if skill is None or skill.state == "better":
        return
    value, baseline = figures.metrics[skill.metric].value, figures.baseline[skill.metric]
    detail = f"Its {skill.metric} is {amount(value)}, and with no trees {amount(baseline)}."
    share, state = _skill(figures, skill.metric, value) or 0, skill.state
    slight = _SLIGHT_GAIN if is_maximised(skill.metric) else _SLIGHT_SAVING
    if state == "unclear" and is_proven and share >= slight:
        return
    if state == "unclear" and not is_proven and skill.gain.low is not None and share < slight:
        state, detail = "no better", f"{detail} So few rows leave room for some skill."
    if state == "unclear":
        headline = f"On {_on(name)}, there are too few rows to show that the model beats no trees."
        yield Finding("note", headline, "" if value is None else detail, name, f"unclear {name}")
    else:
        headline = f"The model is {state} than no trees on {_on(name)}."
        yield Finding("skill", headline, detail, name, f"skill {name}", -share)


def _lost_skill(
    assessment: ModelValidation, name: str, honest: dict[str, SetFigures]
) -> Iterator[Finding]:
    """Find a set on which the model has under half of the skill that it has on another."""
    own = assessment.sets[name]
    metric = next((m for m in assessment.main_metrics if own.metrics[m].low is not None), None)
    if metric is None:
        return
    every = {n: _skill_range(figures, metric) for n, figures in honest.items()}
    ranges = {n: ends for n, ends in every.items() if ends}
    if name not in ranges:
        return
    best = max(ranges, key=lambda n: ranges[n][0])
    if max(2 * ranges[name][1], 0) < ranges[best][0]:
        here, there = (amount(honest[n].metrics[metric].value) for n in (name, best))
        headline = f"The model is much weaker on {_on(name)} than on {_on(best)}."
        detail = f"Its {metric} is {here} against {there}: under half the gain over no trees."
        yield Finding("skill", headline, detail, name, f"weaker {name}", -ranges[name][1])


def _skill_range(figures: SetFigures, metric: str) -> list[float] | None:
    estimate = figures.metrics[metric]
    value, *ends = (
        _skill(figures, metric, v) for v in (estimate.value, estimate.low, estimate.high)
    )
    if value is None or None in ends:
        return None
    return sorted(value + _WIDER * (end - value) for end in ends if end is not None)


def _weak_segments(name: str, figures: SetFigures) -> Iterator[Finding]:
    for column, segments in figures.segments.items():
        for each in segments:
            if each.weakness:
                subject = f"{quoted(column, _NAME)} is {quoted(each.name, _NAME)}"
                share = each.rows / figures.rows
                detail = f"Its {each.rows:,} rows ({percent(share)}) have {parts.weak(each)}."
                size = share * (each.weakness.others_skill - (each.skill.value or 0))
                headline = f"Weak segment on {_on(name)}, where {subject}."
                yield Finding("segment", headline, detail, name, f"{column} {each.name}", size)


def _drift(assessment: ModelValidation, name: str) -> Iterator[Finding]:
    """Tell all that has shifted in a set as one finding, and what has shifted less as a note."""
    several = len(assessment.scores) > 1

    def tell(each: Drift, is_score: bool) -> str:
        subject = quoted(each.name, _NAME)
        if is_score:
            subject = f"the score of {subject}" if several else "the score"
        partly = f", {stability.grade(each, name)}" if stability.is_partial(each, name) else ""
        return f"{subject} ({_loss(each, name) or f'PSI {each.psi[name]:.2f}{partly}'})"

    def worst_first(drifts: list[Drift], state: str) -> list[Drift]:
        moved = (each for each in drifts if each.states.get(name) == state)
        return sorted(moved, key=lambda each: (not _loss(each, name), -each.psi[name]))

    grades: dict[str, tuple[Kind, str]] = {
        "shifted": ("drift", "Major shift"),
        "moderate": ("note", "Moderate shift"),
        "unknown": ("note", "A shift that cannot be judged"),
    }
    for state, (kind, words) in grades.items():
        features, scores = (worst_first(d, state) for d in (assessment.features, assessment.scores))
        # One score stands for all, so that those of many classes do not hide the features.
        told = [tell(each, True) for each in scores[:1]] + [tell(each, False) for each in features]
        if told:
            more = f", and {len(told) - 2:,} more" if told[2:] else ""
            headline = f"{words} in {_on(name)}: {', '.join(told[:2])}{more}."
            detail = f"Also {listed(told[2:], 8)}." if told[2:] else ""
            size = max(each.psi[name] for each in (*scores, *features))
            yield Finding(kind, headline, detail, name, f"{state} {name}", size)


def _loss(drift: Drift, name: str) -> str | None:
    """Say so if a feature has no value left that the model knows."""
    if drift.missing[name] == 1:
        return "wholly missing"
    is_text = drift.buckets[-2:-1] == [UNSEEN]
    return "wholly unseen" if is_text and not any(drift.shares[name][:-2]) else None


def _beyond_chance(value: float, expected: float, low: float, high: float) -> float:
    """Return how far `expected` lies outside the widened interval of `value`."""
    below, above = (value + _WIDER * (end - value) for end in (low, high))
    return max(below - expected, expected - above, 0)


def _gap(part: Outcome | Band) -> float:
    if part.actual is None or part.expected is None or part.interval is None:
        return 0.0
    return _beyond_chance(part.actual, part.expected, *part.interval)


def _miscalibration(assessment: ModelValidation, name: str) -> Iterator[Finding]:
    outcomes, unit = assessment.sets[name].outcomes, parts.per_unit(assessment)
    for outcome in (each for each in outcomes if each.bands):
        of = f" for {quoted(outcome.name, _NAME)}" if len(outcomes) > 1 else ""
        actual, expected, gap = outcome.actual or 0, outcome.expected or 0, _gap(outcome)
        limits = [_BIAS * expected] if outcome.bands[0].lift is not None else []
        if outcome.residuals and outcome.residuals.kind == "raw":
            limits.append(_BIAS_IN_DEVIATIONS * outcome.residuals.deviation)
        if gap > min(limits, default=gap):
            side = "high" if expected > actual else "low"
            headline = f"Predictions{of} are too {side} on {_on(name)}."
            detail = f"Their mean is {amount(expected)}{unit}, and the actual one {amount(actual)}."
            size = gap / max(abs(actual), abs(expected))
            yield Finding("calibration", headline, detail, name, f"mean {name}", size)
        elif outcome.curve:
            weight = sum(band.weight for band in outcome.bands)
            gap = sum(band.weight * _gap(band) for band in outcome.bands) / weight
            if gap > _MISCALIBRATION:
                worst = max(outcome.bands, key=_gap)
                headline = f"Probabilities{of} are miscalibrated on {_on(name)}."
                detail = f"Where it says {percent(worst.expected)}, it is {percent(worst.actual)}."
                yield Finding("calibration", headline, detail, name, f"bands {name}", gap)


def _coverage(name: str, figures: SetFigures) -> Iterator[Finding]:
    for each in figures.coverage:
        share, low, high = each.covered.value, each.covered.low, each.covered.high
        if share is None:
            continue
        if low is None or high is None:
            if 0 < share < 1:
                continue
            # All rows are on one side. By the rule of three, the true share may be this far off.
            reach = 3 / (figures.groups or figures.rows)
            low, high = share - reach, share + reach
        gap = _beyond_chance(share, each.nominal, low, high)
        if gap > min(_MISCOVERAGE, each.nominal, 1 - each.nominal):
            headline = f"Coverage on {_on(name)} is {percent(share)}, not {percent(each.nominal)}."
            detail = f"That is the share of the labels {'in ' if each.levels[1:] else ''}"
            detail += f"{metrics.covering(each)}."
            yield Finding("calibration", headline, detail, name, f"coverage {name}", gap)
