"""What all of an assessment's sections share: the order of the sets, and how figures read."""

from orchestrator.display.markup import Html, aside, joined, numeric
from orchestrator.results.assessment import Band, Estimate, ModelValidation, Outcome, Segment

BY_CHANCE = "Chance alone makes about one in 20 of the 95% intervals miss."


def most_telling_first(assessment: ModelValidation) -> list[str]:
    """Return the sets' names, from the deciding one to `train`."""
    deciding = assessment.deciding_set
    return sorted(assessment.sets, key=lambda name: (name != deciding, name == "train"))


def per_unit(assessment: ModelValidation) -> str:
    """Return the words that follow a mean, if it is a rate."""
    return f" per unit of {assessment.exposure}" if assessment.exposure else ""


def mass(assessment: ModelValidation) -> str:
    """Return what the bands divide into tenths, and what shares are of."""
    if assessment.exposure:
        return "the weighted exposure" if assessment.weight else "the exposure"
    return "the weight" if assessment.weight else "the rows"


def prediction(assessment: ModelValidation) -> str:
    """Return a name for what the model gives."""
    by_objective = {"survival:cox": "hazard ratio", "survival:aft": "predicted time"}
    if assessment.task == "ranking":
        return "score"
    if assessment.objective in by_objective:
        return by_objective[assessment.objective]
    if assessment.task == "regression" or assessment.objective == "binary:hinge":
        return f"prediction{per_unit(assessment)}"
    return "probability" + of_positive(assessment)


def of_positive(assessment: ModelValidation) -> str:
    """Return the words that say which of two classes a share is of."""
    classes = assessment.classes if assessment.task == "binary" else None
    return f" of class {classes[-1]}" if classes else ""


def amount(value: float | None) -> str:
    """Spell a figure to four digits, which is about as many as an interval leaves."""
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 or not value else f"{value:#.4g}"


def percent(share: float | None) -> str:
    """Spell a share, so that only none looks like none and only all like all."""
    if share is None:
        return "undefined"
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def against(assessment: ModelValidation, rows: Outcome | Band | Segment) -> tuple[str, Estimate]:
    """Return a name, and actual set against expected. A ratio needs labels of one sign."""
    outcomes = (outcome for figures in assessment.sets.values() for outcome in figures.outcomes)
    bands = (band for outcome in outcomes for band in outcome.bands)
    is_ratio = assessment.task != "regression" or all(band.lift is not None for band in bands)
    title = "actual / expected" if is_ratio else "actual less expected"
    actual, expected = rows.actual, rows.expected
    if actual is None or expected is None or (is_ratio and (actual < 0 or expected <= 0)):
        return title, Estimate(None)
    values = (actual, *(rows.interval or ()))
    return title, Estimate(*(v / expected if is_ratio else v - expected for v in values))


def means_head(assessment: ModelValidation, rows: Outcome | Band | Segment) -> list[str]:
    unit = per_unit(assessment)
    return numeric([f"Actual{unit}", f"Expected{unit}", against(assessment, rows)[0].capitalize()])


def means_cells(assessment: ModelValidation, rows: Outcome | Band | Segment) -> list[Html]:
    actual = Estimate(rows.actual, *(rows.interval or ()))
    return list(map(estimate, (actual, Estimate(rows.expected), against(assessment, rows)[1])))


def weak(segment: Segment) -> str:
    """Say how a weak segment compares with its baseline if it is worse, or else with the others."""
    assert segment.weakness is not None
    metric, others = segment.weakness.metric, amount(segment.weakness.others)
    own = amount(segment.metrics[metric].value)
    if (segment.skill.high or 0) < 0:
        return f"{metric} {own}, against {amount(segment.baseline)} with one prediction for all"
    return f"{metric} {own}, against a median of {others} elsewhere"


def estimate(measured: Estimate, as_share: bool = False) -> Html:
    """Spell a value, with its interval in small type."""
    spell = percent if as_share else amount
    if measured.low is None:
        return joined([spell(measured.value)])
    interval = aside(f"{spell(measured.low)} to {spell(measured.high)}")
    return joined([spell(measured.value), " ", interval])
