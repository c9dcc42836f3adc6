"""Each set's metrics: overall, as quantile coverage, and as NDCG by cutoff."""

from orchestrator.display import charts, markup
from orchestrator.display.assessment import parts
from orchestrator.display.assessment.parts import amount, estimate, percent
from orchestrator.display.charts import Axis, Mark, Series, Values
from orchestrator.display.markup import Html, aside, charts_of, figure, table, tag
from orchestrator.records.objectives import is_maximised, metric_family
from orchestrator.results.assessment import Coverage, ModelValidation, SetFigures

_MEANINGS = {
    "aft-nloglik": "The mean negative log of the likelihood of each row's time or range of times.",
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
    "map": "The mean over the groups of the precision at each of their relevant rows.",
    "ndcg": "The gain of each group's order, where early places count most, over the best order's.",
    "poisson-deviance": "The mean deviance of the counts under a Poisson distribution.",
    "quantile": "The mean pinball loss of the predicted quantiles.",
    "rmse": "The root of the mean squared error.",
}
_MEANINGS |= {"merror": _MEANINGS["error"], "mlogloss": _MEANINGS["logloss"]}


def direction(metric: str) -> str:
    """Return an arrow that points to where a metric is better."""
    return "↑" if is_maximised(metric) else "↓"


def _meaning(assessment: ModelValidation, metric: str) -> str | None:
    family, task = metric_family(metric), assessment.task
    meaning = _MEANINGS.get(family)
    if task == "ranking" and family == "auc":
        return "The share of a group's pairs of unequal labels that are in the right order."
    if family in ("ndcg", "map"):
        return f"{meaning} A group with no relevant row scores {0 if metric.endswith('-') else 1}."
    if task == "multiclass" and family == "brier":
        return "The mean squared error of the probabilities, summed over the classes."
    if task == "multiclass" and family in ("auc", "aucpr", "ks", "gini"):
        return f"{meaning} Each class stands against the rest, and counts by its size."
    if task == "binary" and meaning and assessment.sets[assessment.deciding_set].outcomes[1:]:
        return f"{meaning} It is the mean over the labels."
    if assessment.exposure and family in ("rmse", "mae"):
        return f"{meaning} It is of each row's label, and not per unit of {assessment.exposure}."
    return meaning


def by_set(assessment: ModelValidation) -> list[Html]:
    def cell(figures: SetFigures, metric: str) -> list[Html]:
        baseline = aside(f"no trees: {amount(figures.baseline.get(metric))}")
        return [estimate(figures.metrics[metric]), baseline]

    rows = [
        [
            [f"{name} {direction(name)}", tag("small", _meaning(assessment, name))],
            *(cell(figures, name) for figures in assessment.sets.values()),
        ]
        for name in assessment.sets[assessment.deciding_set].metrics
    ]
    start = "the intercept or the base margin alone"
    if assessment.exposure:
        start = f"one rate{parts.per_unit(assessment)} for all rows"
    elif assessment.task == "ranking":
        start = "a random order or the base margin alone"
    weighted = f" Rows count by their {assessment.weight}." if assessment.weight else ""
    reading = (
        "Computed for this page, from the model and the rows. The arrow points to better. Below "
        "each value is its 95% interval, if it has one, and what the model has to beat: the same "
        f"metric with no trees, from {start}.{weighted}"
    )
    return [tag("p", reading), table(["Metric", *markup.numeric(assessment.sets)], rows)]


def covering(coverage: Coverage) -> str:
    first, last = coverage.levels[0], coverage.levels[-1]
    return f"up to quantile {first:g}" if first == last else f"quantiles {first:g} to {last:g}"


def coverage(assessment: ModelValidation) -> Html | None:
    deciding = assessment.sets[assessment.deciding_set].coverage
    if not deciding:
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
        for at, (name, figures) in enumerate(assessment.sets.items())
    ]
    names, across = list(map(covering, deciding)), Axis("percentage points", "share")
    chart = charts.rows("Covered, less nominal", names, series, across, [Mark(0, "as promised")])
    reading = (
        "The share of labels that each quantile or interval covers, less the share that it should. "
        f"{parts.BY_CHANCE} Labels that equal their quantile count as covered."
    )
    rows = [
        [names[at], percent(each.nominal)]
        + [estimate(figures.coverage[at].covered, True) for figures in assessment.sets.values()]
        for at, each in enumerate(deciding)
    ]
    listed = table(["Labels", "Nominal ", *markup.numeric(assessment.sets)], rows)
    return tag("div.beside", charts_of(figure(chart, reading)), listed)


def cutoffs(assessment: ModelValidation) -> Html | None:
    deciding = assessment.sets[assessment.deciding_set].cutoffs
    if not deciding:
        return None
    ks, chance = [each.k for each in deciding], f"random order, {assessment.deciding_set}"
    series = [
        Series(name, ks, [each.ndcg.value for each in figures.cutoffs], at, "joined")
        for at, (name, figures) in enumerate(assessment.sets.items())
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
            for each in (figures.cutoffs[at] for figures in assessment.sets.values())
        ]
        for at, k in enumerate(ks)
    ]
    listed = table(["k ", *markup.numeric(assessment.sets)], rows)
    return tag("div.beside", charts_of(figure(chart, reading)), listed)
