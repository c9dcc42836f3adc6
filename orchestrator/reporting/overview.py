"""The report's first screen: the verdict, warnings, the figures that decide, and the purpose."""

from collections.abc import Iterator

from orchestrator.display.assessment import metrics, stability
from orchestrator.display.assessment.parts import amount, bias, percent
from orchestrator.display.markup import Html, bullets, facts, folded, tag
from orchestrator.display.text import count, cut_short
from orchestrator.records.cautions import cautions
from orchestrator.reporting import checks, folds, record
from orchestrator.reporting.evidence import CLAIMED, Evidence, claimed
from orchestrator.results.assessment import ModelValidation
from orchestrator.results.drift import MODERATE

_WARNINGS_SHOWN, _MOST_WARNINGS = 3, 200


def overview(evidence: Evidence) -> list[object]:
    scope = tag("a.scope", "What this verdict leaves open", href="#scope-of-the-verdict")
    return [
        checks.overall(evidence),
        scope,
        record.refit(evidence),
        _warnings(evidence),
        _figures(evidence),
        _purpose(evidence),
    ]


def _figures(evidence: Evidence) -> object:
    if evidence.cv:
        return folds.figures(evidence)
    return _key_figures(evidence.assessment) if evidence.assessment else _unassessed(evidence)


def _warnings(evidence: Evidence) -> Html | None:
    """List the warnings, with any leak first, since it undoes the figures below."""
    provenance = evidence.manifest.provenance
    overlaps = provenance.overlap or {}
    leaks = cautions(None, {name: each for name, each in overlaps.items() if each.is_leak})
    warnings = list(dict.fromkeys([*leaks, *cautions(provenance.warnings, overlaps)]))
    if not warnings:
        return None
    rest = cut_short(warnings, _MOST_WARNINGS)[_WARNINGS_SHOWN:]
    more = folded(f"{len(warnings) - _WARNINGS_SHOWN:,} more", bullets(rest)) if rest else None
    heading = tag("p", tag("strong", "Warnings about the data"), " ", CLAIMED)
    return tag("div.claims.warnings", heading, bullets(warnings[:_WARNINGS_SHOWN]), more)


def _unassessed(evidence: Evidence) -> list[Html]:
    reason = tag("p", f"The model was not measured for this page. {evidence.why_not_assessed}")
    return [tag("h2", "Recorded metrics"), record.recorded_metrics(evidence), reason]


def _key_figures(assessment: ModelValidation) -> list[Html | None]:
    rows = count(assessment.sets[assessment.deciding_set].rows, "row")
    heading = tag("h2", f"On {assessment.deciding_set} ", tag("span.muted", f"({rows})"))
    notes = bullets(assessment.notes)
    return [heading, tag("div.tiles", list(_tiles(assessment))), notes and tag("div.notes", notes)]


def _tile(name: str, value: str, *details: str | None) -> Html:
    lines = [tag("small", detail) for detail in details if detail]
    return tag("div.tile", tag("span", name), tag("strong", value), lines)


def _tiles(assessment: ModelValidation) -> Iterator[Html]:
    name, figures = assessment.deciding_set, assessment.sets[assessment.deciding_set]
    for metric in assessment.main_metrics:
        value, trained = figures.metrics[metric], assessment.sets["train"].metrics[metric].value
        yield _tile(
            f"{metric} {metrics.direction(metric)}",
            amount(value.value),
            None if value.low is None else f"95%: {amount(value.low)} to {amount(value.high)}",
            f"no trees: {amount(figures.baseline.get(metric))}",
            None if name == "train" else f"on train: {amount(trained)}",
        )
    if len(figures.outcomes) == 1:
        (outcome,) = figures.outcomes
        means = f"actual: {amount(outcome.actual)}", f"expected: {amount(outcome.expected)}"
        title, spell = bias(assessment)
        relative = spell(outcome.actual, outcome.expected)
        if relative != "undefined":
            ideal = 1 if "/" in title else 0
            yield _tile(title, relative, *means, f"{ideal} is unbiased")
    if figures.coverage:
        widest = max(figures.coverage, key=lambda each: (len(each.levels), each.nominal))
        nominal = f"should be {percent(widest.nominal)}"
        yield _tile("coverage", percent(widest.covered.value), metrics.covering(widest), nominal)
    if name != "train" and assessment.scores:
        psi = max(score.psi[name] for score in assessment.scores)
        moved = sum(feature.psi[name] >= MODERATE for feature in assessment.features)
        yield _tile(
            "PSI of the score" if len(assessment.scores) == 1 else "highest PSI of a score",
            f"{psi:.3f}",
            f"{stability.shift(psi) or 'little shift'} from train",
            f"{moved:,} of {count(len(assessment.features), 'feature')} shifted",
        )


def _purpose(evidence: Evidence) -> Html | None:
    review = evidence.manifest.provenance.workflow.review
    if not (review and (review.purpose or review.owner or review.limitations)):
        return None
    limitations = bullets(" ".join(each.split()) for each in review.limitations or ())
    prose = review.purpose and " ".join(review.purpose.split())
    known = [("Purpose", prose), ("Owner", review.owner), ("Limitations", limitations)]
    return claimed(facts(known))
