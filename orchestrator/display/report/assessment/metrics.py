"""Each set's metrics, and those that a task has several of: coverage, and NDCG by cutoff."""

from orchestrator.display import charts
from orchestrator.display.charts import Axis, Mark, Series, Values
from orchestrator.display.markup import Html, table, tag
from orchestrator.display.report.parts import amount, aside, charts_of, estimate, figure, percent
from orchestrator.records.objectives import is_maximised, metric_family
from orchestrator.results.assessment import Coverage, ModelValidation, SetFigures

_MEANINGS = {
    "auc": "The chance that a positive row is scored above a negative one.",
    "aucpr": "The area under the precision-recall curve.",
    "brier": "The mean squared error of the probabilities.",
    "concordance": "The share of comparable pairs whose times are predicted in the right order.",
    "cox-nloglik": "Cox's partial likelihood. It grows with the rows, so sets do not compare.",
    "error": "The share of rows that are put in the wrong class.",
    "gamma-deviance": "The mean deviance under a gamma distribution, which weighs relative errors.",
    "gini": "Twice the AUC, less 1.",
    "ks": "The largest gap between the score's distributions in the two classes.",
    "logloss": "The mean negative log of the probability that is given to the actual class.",
    "mae": "The mean absolute error.",
    "ndcg": "The gain of each group's order, where early places count most, over the best order's.",
    "poisson-deviance": "The mean deviance of the counts under a Poisson distribution.",
    "quantile": "The mean pinball loss of the predicted quantiles.",
    "rmse": "The root of the mean squared error.",
}
_MEANINGS |= {"merror": _MEANINGS["error"], "mlogloss": _MEANINGS["logloss"]}


def direction(metric: str) -> str:
    """Return an arrow that points to where a metric is better."""
    return "↑" if is_maximised(metric) else "↓"


def _by_set(found: ModelValidation) -> list[str]:
    return [f"{name} " for name in found.sets]


def section(found: ModelValidation) -> list[Html]:
    def cell(figures: SetFigures, metric: str) -> list[Html]:
        baseline = aside(f"no trees: {amount(figures.baseline.get(metric))}")
        return [estimate(figures.metrics[metric]), baseline]

    rows = [
        [
            [f"{name} {direction(name)}", tag("small", _MEANINGS.get(metric_family(name)))],
            *(cell(figures, name) for figures in found.sets.values()),
        ]
        for name in found.sets[found.deciding_set].metrics
    ]
    start = "one rate for all rows" if found.exposure else "the intercept or the base margin alone"
    reading = (
        "Computed for this page, from the model and the rows. The arrow points to better. Below "
        "each value is its 95% interval, if it has one, and what the model has to beat: the same "
        f"metric with no trees, from {start}."
    )
    return [tag("p", reading), table(["Metric", *_by_set(found)], rows)]


def covering(coverage: Coverage) -> str:
    first, last = coverage.levels[0], coverage.levels[-1]
    return f"up to quantile {first:g}" if first == last else f"quantiles {first:g} to {last:g}"


def coverage(found: ModelValidation) -> Html | None:
    if not (wanted := found.sets[found.deciding_set].coverage):
        return None

    def excess(share: float | None, of: Coverage) -> float | None:
        return None if share is None else share - of.nominal

    series = [
        Values(
            name,
            [excess(each.covered.value, each) for each in figures.coverage],
            at,
            [(excess(c.covered.low, c), excess(c.covered.high, c)) for c in figures.coverage],
        )
        for at, (name, figures) in enumerate(found.sets.items())
    ]
    names, across = list(map(covering, wanted)), Axis("percentage points", "share")
    chart = charts.rows("Covered, less nominal", names, series, across, [Mark(0, "as promised")])
    reading = (
        "The share of labels that each quantile or interval covers, less the share that it should. "
        "A line that misses 0 is off by more than chance."
    )
    rows = [
        [names[at], percent(each.nominal)]
        + [estimate(figures.coverage[at].covered, True) for figures in found.sets.values()]
        for at, each in enumerate(wanted)
    ]
    listed = table(["Labels", "Nominal ", *_by_set(found)], rows)
    return tag("div.beside", charts_of(figure(chart, reading)), listed)


def cutoffs(found: ModelValidation) -> Html | None:
    if not (deciding := found.sets[found.deciding_set].cutoffs):
        return None
    ks, chance = [each.k for each in deciding], f"random order, {found.deciding_set}"
    series = [
        Series(name, ks, [each.ndcg.value for each in figures.cutoffs], at, "joined")
        for at, (name, figures) in enumerate(found.sets.items())
    ]
    series.append(Series(chance, ks, [each.random for each in deciding], style="reference"))
    chart = charts.plot("NDCG by cutoff", Axis("first k rows of a group", "whole"), Axis(), series)
    reading = (
        "How near the first k rows of each group are to the best order, which scores 1. The gap to "
        "a random order is what the model adds."
    )
    rows = [
        [k]
        + [
            [estimate(each.ndcg), aside(f"random: {amount(each.random)}")]
            for each in (figures.cutoffs[at] for figures in found.sets.values())
        ]
        for at, k in enumerate(ks)
    ]
    return tag(
        "div.beside", charts_of(figure(chart, reading)), table(["k ", *_by_set(found)], rows)
    )
