"""A validation as lines of plain text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrator.display.text import columns

if TYPE_CHECKING:
    from orchestrator.results.assessment import Estimate, ModelValidation

_MOST_MOVED = 5


def with_interval(found: "Estimate") -> str:
    if found.value is None:
        return "undefined"
    interval = "" if found.low is None else f" ({found.low:.4g} to {found.high:.4g})"
    return f"{found.value:.4g}{interval}"


def validation_lines(found: "ModelValidation") -> Iterator[str]:
    """Yield the metrics, those by segment on the deciding set, and what has moved most."""
    yield f"Model {found.model}, with 95% intervals"
    yield from (f"  {line}" for line in (*found.contradictions, *found.notes))
    sets, deciding = found.sets.values(), found.sets[found.deciding_set]
    rows = [["", *found.sets], ["rows", *(f"{each.rows:,}" for each in sets)]]
    rows += [[name, *(with_interval(s.metrics[name]) for s in sets)] for name in deciding.metrics]
    yield from ("", *columns(rows))
    for column, segments in deciding.segments.items():
        rows = [[f"{found.deciding_set} by {column}", "rows", *found.main_metrics]]
        rows += [[s.name, f"{s.rows:,}", *map(with_interval, s.metrics.values())] for s in segments]
        yield from ("", *columns(rows))
    if others := list(found.sets)[1:]:
        moved = sorted(found.features, key=lambda each: -max(each.psi.values()))[:_MOST_MOVED]
        named = [*((f"score of {d.name}", d) for d in found.scores), *((d.name, d) for d in moved)]
        rows = [[name, *(f"{psi:.4f}" for psi in drift.psi.values())] for name, drift in named]
        yield from ("", *columns([["PSI against train", *others], *rows]))
