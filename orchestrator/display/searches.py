"""The charts and the table of a search's trials."""

from collections.abc import Sequence

from orchestrator.display import charts, text
from orchestrator.display.charts import Axis, Series
from orchestrator.display.markup import Html, joined, table, tag
from orchestrator.records.search import Range
from orchestrator.records.search_manifest import SearchManifest, SearchResult

_MOST_CHARTS = 12


def scatters(result: SearchResult) -> list[Html]:
    """Draw the metric against the trial number, and against each parameter."""
    drawn = [_scatter(result, "trial", range(len(result.trials)))]
    for name, dimension in list(result.search.space.items())[: _MOST_CHARTS - 1]:
        values = [trial.params.get(name) for trial in result.trials]
        if isinstance(dimension, Range):
            drawn.append(_scatter(result, name, values, log=bool(dimension.log)))
        else:
            names = list(map(text.value, dimension))
            places = {value: at for at, value in enumerate(names)}
            drawn.append(_scatter(result, name, [places.get(text.value(v)) for v in values], names))
    return drawn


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
    series = [
        Series(
            kind, [x for x, _, _ in dots], [y for _, y, _ in dots], at, "dots", [d[2] for d in dots]
        )
        for at, (kind, dots) in enumerate(groups.items())
    ]
    whole = all(isinstance(x, int) for x in xs)
    across = Axis(axis, "log" if log else "whole" if whole else "number", names=names)
    return charts.plot(f"{result.search.metric} by {axis}", across, Axis(), series)


def section(manifest: SearchManifest) -> Html:
    result = manifest.result
    head, *rows = text.trial_rows(result)
    titles = [name if name == "state" else f"{name} " for name in head]
    headline = tag("p", text.search_headline(result))
    return joined([headline, tag("div.charts", scatters(result)), table(titles, rows, 50)])
