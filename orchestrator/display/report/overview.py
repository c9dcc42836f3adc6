"""The report's first screen: the verdict, warnings, the figures that decide, and the purpose."""

from collections.abc import Iterator

from orchestrator.display.markup import Html, bullets, facts, tag
from orchestrator.display.report.assessment import metrics, stability
from orchestrator.display.report.evidence import CLAIMED, Evidence, claimed, count
from orchestrator.display.report.parts import amount, bias, folded, percent
from orchestrator.display.report.record import checks, training
from orchestrator.records.lineage import cautions
from orchestrator.results.assessment import Estimate, ModelValidation

_WARNINGS_SHOWN, _MOST_WARNINGS = 3, 200


def overview(evidence: Evidence) -> list[object]:
    figures = _key_figures(evidence.validation) if evidence.validation else _unvalidated(evidence)
    scope = tag("a.scope", "What this verdict leaves open", href="#scope-of-the-verdict")
    return [checks.overall(evidence), scope, _warnings(evidence), figures, _purpose(evidence)]


def _warnings(evidence: Evidence) -> Html | None:
    """List the warnings, with any leak first, since it undoes the figures below."""
    provenance = evidence.manifest.provenance
    overlaps = provenance.overlap or {}
    leaks = cautions(None, {name: each for name, each in overlaps.items() if each.is_leak})
    found = list(dict.fromkeys([*leaks, *cautions(provenance.warnings, overlaps)]))
    if not found:
        return None
    rest = found[_WARNINGS_SHOWN:_MOST_WARNINGS]
    rest += [f"and {len(found) - _MOST_WARNINGS:,} more"] * (len(found) > _MOST_WARNINGS)
    more = folded(f"{len(found) - _WARNINGS_SHOWN:,} more", bullets(rest)) if rest else None
    heading = tag("p", tag("strong", "Warnings about the data"), " ", CLAIMED)
    return tag("div.claims.warnings", heading, bullets(found[:_WARNINGS_SHOWN]), more)


def _unvalidated(evidence: Evidence) -> list[Html]:
    reason = tag("p", f"The model was not validated for this page. {evidence.not_validated}")
    return [tag("h2", "Recorded metrics"), training.recorded_metrics(evidence), reason]


def _key_figures(found: ModelValidation) -> list[Html | None]:
    rows = count(found.sets[found.deciding_set].rows, "row")
    heading = tag("h2", f"On {found.deciding_set} ", tag("span.muted", f"({rows})"))
    notes = bullets(found.notes)
    return [heading, tag("div.tiles", list(_tiles(found))), notes and tag("div.notes", notes)]


def _tile(name: str, value: str, *details: str | None) -> Html:
    lines = [tag("small", detail) for detail in details if detail]
    return tag("div.tile", tag("span", name), tag("strong", value), lines)


def _interval(found: Estimate) -> str | None:
    return None if found.low is None else f"95%: {amount(found.low)} to {amount(found.high)}"


def _tiles(found: ModelValidation) -> Iterator[Html]:
    name, figures = found.deciding_set, found.sets[found.deciding_set]
    for metric in found.main_metrics:
        value, trained = figures.metrics[metric], found.sets["train"].metrics[metric].value
        yield _tile(
            f"{metric} {metrics.direction(metric)}",
            amount(value.value),
            _interval(value),
            f"no trees: {amount(figures.baseline.get(metric))}",
            None if name == "train" else f"on train: {amount(trained)}",
        )
    if len(figures.outcomes) == 1:
        (outcome,) = figures.outcomes
        means = f"actual: {amount(outcome.actual)}", f"expected: {amount(outcome.expected)}"
        title, spell = bias(found)
        if (relative := spell(outcome.actual, outcome.expected)) != "undefined":
            yield _tile(title, relative, *means, f"{int('/' in title)} is unbiased")
    if figures.coverage:
        widest = max(figures.coverage, key=lambda each: (len(each.levels), each.nominal))
        wanted = f"should be {percent(widest.nominal)}"
        yield _tile("coverage", percent(widest.covered.value), metrics.covering(widest), wanted)
    if name != "train" and found.scores:
        psi = max(score.psi[name] for score in found.scores)
        moved = sum(feature.psi[name] >= stability.MODERATE for feature in found.features)
        yield _tile(
            "PSI of the score" if len(found.scores) == 1 else "highest PSI of a score",
            f"{psi:.3f}",
            f"{stability.shift(psi) or 'little shift'} from train",
            f"{moved:,} of {count(len(found.features), 'feature')} shifted",
        )


def _purpose(evidence: Evidence) -> Html | None:
    review = evidence.manifest.provenance.workflow.review
    if not (review and (review.purpose or review.owner or review.limitations)):
        return None
    limitations = bullets(" ".join(each.split()) for each in review.limitations or ())
    prose = review.purpose and " ".join(review.purpose.split())
    return claimed(
        facts([("Purpose", prose), ("Owner", review.owner), ("Limitations", limitations)])
    )
