"""What all of an assessment's sections share: the order of the sets, and how figures read."""

from collections.abc import Callable

from orchestrator.display.markup import Html, aside, joined
from orchestrator.results.assessment import Estimate, ModelValidation


def most_telling_first(assessment: ModelValidation) -> list[str]:
    """Return the sets' names, from the deciding one to `train`."""
    deciding = assessment.deciding_set
    return sorted(assessment.sets, key=lambda name: (name != deciding, name == "train"))


def per_unit(assessment: ModelValidation) -> str:
    """Return the words that follow a mean, if it is a rate."""
    return f" per unit of {assessment.exposure}" if assessment.exposure else ""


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


def bias(assessment: ModelValidation) -> tuple[str, Callable[[float | None, float | None], str]]:
    """Return how to set actual against expected, and its name. A ratio needs labels of one sign."""
    outcomes = [outcome for figures in assessment.sets.values() for outcome in figures.outcomes]
    bands = (band for outcome in outcomes for band in outcome.bands)
    if assessment.task != "regression" or all(band.lift is not None for band in bands):
        return "actual / expected", _ratio
    return "actual less expected", lambda a, e: amount(None if a is None or e is None else a - e)


def _ratio(actual: float | None, expected: float | None) -> str:
    if actual is None or expected is None or actual < 0 or expected <= 0:
        return "undefined"
    return f"{actual / expected:.3f}" if actual < 1000 * expected else amount(actual / expected)


def estimate(measured: Estimate, as_share: bool = False) -> Html:
    """Spell a value, with its interval in small type."""
    spell = percent if as_share else amount
    if measured.low is None:
        return joined([spell(measured.value)])
    interval = aside(f"{spell(measured.low)} to {spell(measured.high)}")
    return joined([spell(measured.value), " ", interval])
