"""The charts and tables of a run and of a search, which a notebook and the report share."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from orchestrator.display import charts, text
from orchestrator.display.charts import Axis, Mark, Series, Values
from orchestrator.display.markup import Html, joined, numeric, table, tag
from orchestrator.records.base import Metrics
from orchestrator.records.column_types import Types
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Schema
from orchestrator.records.search import Range
from orchestrator.records.search_manifest import SearchManifest, SearchResult

_RED, _VIOLET, _GREEN = "#d7263d", "#9b59b6", "#1a9850"
_MOST_CHARTS = 12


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
    best = result.model.rounds - 1
    if best < len(result.history) - 1:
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


def leading_bars(
    title: str, sizes: Mapping[str, float], top: int, axis: Axis, spell: Callable[[float], str]
) -> Html:
    """Draw a bar for each of the first `top` sizes, with its value beside it."""
    if len(sizes) > top:
        title += f", first {top} of {len(sizes):,}"
    names, values = list(sizes)[:top], list(sizes.values())[:top]
    notes = list(map(spell, values))
    return charts.rows(title, names, [Values("", values)], axis, bars=True, notes=notes)


def importance(shares: Mapping[str, float], top: int) -> Html:
    title = "Share of the total gain"
    return leading_bars(title, shares, top, Axis(kind="share"), "{:.1%}".format)


def trial_charts(result: SearchResult) -> list[Html]:
    """Draw the metric against the trial number, and against each parameter."""
    drawn = [_scatter(result, "trial", range(len(result.trials)))]
    for name, dimension in list(result.search.space.items())[: _MOST_CHARTS - 1]:
        values = [trial.params.get(name) for trial in result.trials]
        if isinstance(dimension, Range):
            drawn.append(_scatter(result, name, values, log=bool(dimension.log)))
        else:
            names = list(dict.fromkeys(map(text.value, sorted(dimension, key=_by_size))))
            places = {value: at for at, value in enumerate(names)}
            drawn.append(_scatter(result, name, [places.get(text.value(v)) for v in values], names))
    return drawn


def _by_size(choice: object) -> float:
    """Put numbers in their order, also those typed as text. Other values follow, as listed."""
    with suppress(ValueError):
        size = float(str(choice))
        if math.isfinite(size):
            return size
    return math.inf


def _scatter(
    result: SearchResult,
    axis: str,
    xs: Sequence[object],
    names: Sequence[str] = (),
    log: bool = False,
) -> Html:
    """Draw each trial's value at its place in `xs`, unless either is not a usable number."""
    groups: dict[str, list[tuple[float, float, str]]] = {"complete": [], "pruned": [], "winner": []}
    for number, (trial, x) in enumerate(zip(result.trials, xs, strict=True)):
        kind = "winner" if number == result.best else trial.state
        if kind not in groups or trial.value is None:
            continue
        if isinstance(x, int | float) and abs(x) < 1e300:
            groups[kind].append((x, trial.value, f"Trial {number}: {text.value(trial.params)}"))
    series = []
    for colour, (name, dots) in enumerate(groups.items()):
        if dots:
            places, values, tips = zip(*dots, strict=True)
            series.append(Series(name, places, values, colour, "dots", tips))
    whole = all(isinstance(x, int) for x in xs)
    across = Axis(axis, "log" if log else "whole" if whole else "number", names=names)
    return charts.plot(f"{result.search.metric} by {axis}", across, Axis(), series)


def trials(manifest: SearchManifest) -> Html:
    result = manifest.result
    head, *rows = text.trial_rows(result)
    titles = [name if name == "state" else f"{name} " for name in head]
    headline = tag("p", text.search_headline(result))
    return joined([headline, tag("div.charts", trial_charts(result)), table(titles, rows, 50)])


def metrics_table(manifest: Manifest, marks: Mapping[str, Html] | None = None) -> Html:
    """Build the table of the metrics. `marks` has what to put after some sets' names."""
    result = manifest.result
    names = list(next(iter(result.metrics.values()), ()))
    rows = []
    for name, metrics in result.metrics.items():
        values = (text.number(metrics.get(metric)) for metric in names)
        rows.append([[name, (marks or {}).get(name)], f"{result.rows.get(name, 0):,}", *values])
    return table(["Set", "Rows ", *numeric(names)], rows)


def columns_table(schema: Schema, types: Types | None, mark: Html | None = None) -> Html:
    """Build the table of the stored columns. `mark` follows what only `types` say."""
    holds = {name: type.holds for name, type in (types or {}).items()}
    rows: list[list[object]] = []
    for column in schema.columns:
        type = text.type_text(column.kind, holds.get(column.name))
        rows.append([column.name, column.role, [type, None if type == column.kind else mark]])
    if schema.sparse:
        rows.insert(0, [f"{schema.sparse:,} sparse features", "feature", "number"])
    return table(["Column", "Role", "Type"], rows)
