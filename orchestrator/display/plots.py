"""The charts of a run: learning curves, leaf sizes and feature importance."""

from collections.abc import Mapping, Sequence

from orchestrator.display import charts
from orchestrator.display.charts import Axis, Mark, Values
from orchestrator.display.markup import Html
from orchestrator.records.base import Metrics
from orchestrator.records.manifest import Manifest

_RED, _VIOLET, _GREEN = "#d7263d", "#9b59b6", "#1a9850"


def curves(history: Sequence[Metrics], marks: Sequence[Mark] = (), rounds: int = 0) -> list[Html]:
    """Draw a chart for each metric, with a line for each set."""
    last = history[-1]
    drawn = []
    for metric in next(iter(last.values()), ()):
        series = {name: [entry.get(name, {}).get(metric) for entry in history] for name in last}
        drawn.append(charts.lines(metric, series, marks, rounds=rounds))
    return drawn


def _marks(manifest: Manifest) -> list[Mark]:
    result, provenance = manifest.result, manifest.provenance
    marks = [Mark(r.round, "repair", _RED, f"Round {r.round}: {r.reason}") for r in result.repairs]
    marks += [
        Mark(r.from_round, "restart", _VIOLET, f"Claimed: {r.reason}") for r in provenance.restarts
    ]
    if provenance.resumed_from is not None:
        marks.append(Mark(provenance.resumed_from, "restart", _VIOLET, "Resumed from a checkpoint"))
    if (best := result.model.rounds - 1) < len(result.history) - 1:
        marks.append(Mark(best, "best", _GREEN, f"The model ends with round {best}"))
    return marks


def learning_curves(manifest: Manifest) -> list[Html]:
    return curves([entry.metrics for entry in manifest.result.history], _marks(manifest))


def leaf_sizes(manifest: Manifest) -> Html:
    result = manifest.result
    sizes = [entry.largest_leaf for entry in result.history]
    marks = [mark for mark in _marks(manifest) if mark.kind == "repair"]
    marks += [Mark(at, "unusual", _VIOLET, f"Round {at}") for at in result.flagged_rounds]
    title = "Largest leaf, on a log scale"
    return charts.lines(title, {"absolute value": sizes}, marks, logarithmic=True)


def importance(shares: Mapping[str, float], top: int) -> Html:
    title = "Share of the total gain" + f", first {top} of {len(shares):,}" * (len(shares) > top)
    names, values = list(shares)[:top], list(shares.values())[:top]
    notes = [f"{share:.1%}" for share in values]
    return charts.rows(
        title, names, [Values("", values)], Axis(kind="share"), bars=True, notes=notes
    )
