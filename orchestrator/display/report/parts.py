"""The pieces that the report's sections are made of, and how they spell figures."""

from collections.abc import Callable, Sequence

from orchestrator.display.markup import Html, joined, table, tag, unbroken
from orchestrator.display.text import printable
from orchestrator.results.assessment import Estimate, ModelValidation

_MOST_UNFOLDED = 25
_MOST_LISTED = 100


def most_telling_first(found: ModelValidation) -> list[str]:
    """Return the sets' names, from the deciding one to `train`."""
    return sorted(found.sets, key=lambda name: (name != found.deciding_set, name == "train"))


def figure(chart: Html, caption: str | None) -> Html:
    return tag("figure", chart, caption and tag("figcaption", caption))


def charts_of(*figures: object) -> Html:
    return tag("div.charts", *figures)


def folded(summary: str, *content: object) -> Html:
    """Hide content on screen until it is asked for. Outside the `details`, it always prints."""
    return joined(
        [
            tag("details", tag("summary", summary)),
            tag("div.folded", *content, data_summary=printable(summary)),
        ]
    )


def listing(summary: str, head: Sequence[str], rows: Sequence[Sequence[object]]) -> Html:
    """Build a table, and fold it under `summary` if it is long."""
    whole = table(head, rows, _MOST_LISTED)
    return whole if len(rows) <= _MOST_UNFOLDED else folded(summary, whole)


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


def bias(found: ModelValidation) -> tuple[str, Callable[[float | None, float | None], str]]:
    """Return how to set actual against expected, and its name. A ratio needs labels of one sign."""
    outcomes = [outcome for figures in found.sets.values() for outcome in figures.outcomes]
    if found.task != "regression" or all(b.lift is not None for o in outcomes for b in o.bands):
        return "actual / expected", _ratio
    return "actual less expected", lambda a, e: amount(None if a is None or e is None else a - e)


def _ratio(actual: float | None, expected: float | None) -> str:
    if actual is None or expected is None or actual < 0 or expected <= 0:
        return "undefined"
    return f"{actual / expected:.3f}" if actual < 1000 * expected else amount(actual / expected)


def aside(text: str) -> Html:
    return tag("small", unbroken(text))


def estimate(found: Estimate, as_share: bool = False) -> Html:
    """Spell a value, with its interval in small type."""
    spell = percent if as_share else amount
    if found.low is None:
        return joined([spell(found.value)])
    return joined([spell(found.value), " ", aside(f"{spell(found.low)} to {spell(found.high)}")])
