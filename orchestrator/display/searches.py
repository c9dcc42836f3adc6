"""What is shown of a search."""

from collections.abc import Callable, Mapping

from orchestrator.display import charts, text
from orchestrator.display.markup import Html, joined, table, tag
from orchestrator.records.search import Range
from orchestrator.records.search_manifest import SearchManifest, SearchResult, Trial

_MOST_CHARTS = 12


def scatters(result: SearchResult) -> list[Html]:
    """The metric by trial, and by each parameter."""
    metric = result.search.metric

    def groups(
        place: Callable[[int, Trial], object],
    ) -> Mapping[str, list[tuple[float, float, str]]]:
        found: dict[str, list[tuple[float, float, str]]] = {
            "complete": [],
            "pruned": [],
            "winner": [],
        }
        for number, trial in enumerate(result.trials):
            x, kind = place(number, trial), "winner" if number == result.best else trial.state
            if (
                kind in found
                and trial.value is not None
                and isinstance(x, int | float)
                and abs(x) < 1e300
            ):
                found[kind].append((x, trial.value, f"Trial {number}: {text.value(trial.params)}"))
        return found

    def by_parameter(name: str) -> Html:
        dimension, title = result.search.space[name], f"{metric} by {name}"
        if isinstance(dimension, Range):
            points = groups(lambda _, trial: trial.params.get(name))
            return charts.dots(title, name, points, logarithmic=bool(dimension.log))
        names = list(map(text.value, dimension))
        places = {value: at for at, value in enumerate(names)}
        return charts.dots(
            title, name, groups(lambda _, t: places.get(text.value(t.params.get(name)))), names
        )

    in_turn = charts.dots(f"{metric} by trial", "trial", groups(lambda number, _: number))
    return [in_turn, *map(by_parameter, list(result.search.space)[: _MOST_CHARTS - 1])]


def section(manifest: SearchManifest) -> Html:
    result = manifest.result
    head, *rows = text.trial_rows(result)
    titles = [name if name == "state" else f"{name} " for name in head]
    return joined(
        [
            tag("p", text.search_headline(result)),
            tag("div.charts", scatters(result)),
            table(titles, rows, 50),
        ]
    )
