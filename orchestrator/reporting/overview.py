"""The report's first screen: the warnings, the verdict, the main figures, and the purpose."""

from collections.abc import Iterator

from orchestrator.display import text
from orchestrator.display.assessment import metrics, stability
from orchestrator.display.assessment.parts import against, amount, per_unit, percent
from orchestrator.display.findings import first_screen, notes, section
from orchestrator.display.markup import Html, bullets, facts, tag, verdict_box
from orchestrator.display.text import count
from orchestrator.reporting import checks, folds, record
from orchestrator.reporting.evidence import CLAIMED, Evidence, claimed
from orchestrator.results.assessment import Drift, ModelValidation
from orchestrator.results.findings import Finding, across_folds, ranked, warnings_among
from orchestrator.reviewing.findings import as_a_trial, recorded


def findings(evidence: Evidence) -> list[Finding]:
    """Return the failed checks and the findings of the run, or of all its folds, worst first."""
    failed = [Finding("check", f"{c.headline}.") for c in checks.made(evidence) if not c.passed]
    # A contradiction has failed the verification, and the header speaks of a trial.
    of_runs = [
        [
            each
            for each in (assessment.findings if assessment else recorded(manifest))
            if each.kind != "check" and each != as_a_trial(manifest)
        ]
        for manifest, assessment in evidence.folds
    ]
    return ranked([*failed, *(across_folds(of_runs) if evidence.cv else of_runs[0])])


def overview(evidence: Evidence) -> list[object]:
    found = findings(evidence)
    warnings = warnings_among(found)
    # A check that passed is green only if nothing speaks against the model.
    boxes = [
        verdict_box(
            None if check.passed and warnings else check.passed, check.headline, check.details
        )
        for check in checks.made(evidence)
    ]
    only_checks = all(each.kind == "check" for each in warnings)
    assessment = None if evidence.cv else evidence.assessment
    slight = notes(found, assessment.notes if assessment else [], CLAIMED)
    return [
        None if only_checks else first_screen(found, CLAIMED),
        boxes,
        tag("a.scope", "What this verdict leaves open", href="#scope-of-the-verdict"),
        record.refit(evidence),
        _figures(evidence),
        slight and tag("div.notes", slight),
        _purpose(evidence),
    ]


def warnings_in_full(evidence: Evidence) -> object:
    return section(findings(evidence), CLAIMED)


def _figures(evidence: Evidence) -> object:
    if evidence.cv:
        return folds.figures(evidence)
    return _key_figures(evidence.assessment) if evidence.assessment else _unassessed(evidence)


def _unassessed(evidence: Evidence) -> list[Html]:
    reason = tag("p", f"The model was not measured for this page. {evidence.why_not_assessed}")
    return [tag("h2", "Recorded metrics"), record.recorded_metrics(evidence), reason]


def _key_figures(assessment: ModelValidation) -> list[Html]:
    rows = count(assessment.sets[assessment.deciding_set].rows, "row")
    heading = tag("h2", f"On {assessment.deciding_set} ", tag("span.muted", f"({rows})"))
    return [heading, tag("div.tiles", list(_tiles(assessment)))]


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
        title, relative = against(assessment, outcome)
        if relative.value is not None:
            low, high = amount(relative.low), amount(relative.high)
            yield _tile(
                title,
                amount(relative.value),
                None if relative.low is None else f"95%: {low} to {high}",
                f"actual: {amount(outcome.actual)}{per_unit(assessment)}",
                f"expected: {amount(outcome.expected)}{per_unit(assessment)}",
            )
    if figures.coverage:
        widest = max(figures.coverage, key=lambda each: (len(each.levels), each.nominal))
        nominal = f"should be {percent(widest.nominal)}"
        yield _tile("coverage", percent(widest.covered.value), metrics.covering(widest), nominal)
    if name != "train" and assessment.scores:
        yield _drift_tile(assessment)


def _drift_tile(assessment: ModelValidation) -> Html:
    """Give the score's PSI, on any set where it has shifted, and count the features that have."""

    def urgency(pair: tuple[Drift, str]) -> tuple[bool, bool, bool, float]:
        state, psi = pair[0].states[pair[1]], pair[0].psi[pair[1]]
        return state == "shifted", state == "moderate", pair[1] == assessment.deciding_set, psi

    score, name = max(((s, name) for s in assessment.scores for name in s.psi), key=urgency)
    moved = sum(
        not {"shifted", "moderate"}.isdisjoint(f.states.values()) for f in assessment.features
    )
    where = "" if name == assessment.deciding_set else f"on {text.value(name, 30)}: "
    words = stability.grade(score, name)
    return _tile(
        "PSI of the score" if len(assessment.scores) == 1 else "highest PSI of a score",
        f"{score.psi[name]:.3f}",
        f"{where}{words or 'the score is stable'}",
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
