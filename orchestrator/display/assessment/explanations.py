"""What the predictions depend on: SHAP values, the gain of the splits, and partial dependence."""

from collections.abc import Iterator, Mapping, Sequence

from orchestrator.display import charts, plots
from orchestrator.display.assessment.parts import amount, prediction
from orchestrator.display.charts import Axis, Mark, Series, Values
from orchestrator.display.markup import Html, charts_of, figure, tag
from orchestrator.display.text import count
from orchestrator.results.assessment import Dependence, Explanation, ModelValidation

_LEADING = 15


def section(assessment: ModelValidation | None, importance: Mapping[str, float]) -> list[Html]:
    explanation = assessment.explanation if assessment else None
    predicted = prediction(assessment) if assessment else ""
    figures = list(_shap(explanation, predicted)) if explanation else []
    if importance:
        reading = "How much the splits on each feature lowered the loss on the training rows."
        figures.append(figure(plots.importance(importance, _LEADING), reading))
    shown = [charts_of(figures)] if figures else []
    if explanation and explanation.dependences:
        reading = (
            f"The mean {predicted} if each of {count(explanation.rows, 'row')} of "
            f"{explanation.set} had one value of a feature, and kept its others. It shows what the "
            "model does, not what causes the label. The charts share one scale."
        )
        means = [m for each in explanation.dependences for curve in each.predictions for m in curve]
        scale = Axis(f"mean {predicted}", includes=[m for m in means if m is not None])
        drawn = [_dependence(each, explanation.outputs, scale) for each in explanation.dependences]
        shown += [tag("h3", "Partial dependence"), tag("p", reading), charts_of(drawn)]
    return shown


def _shap(explanation: Explanation, predicted: str) -> Iterator[Html]:
    leading = explanation.contributions[:_LEADING]
    if not leading:
        return
    outputs = len(explanation.outputs)
    sizes = {c.feature: sum(c.mean_absolute) / outputs for c in explanation.contributions}
    chart = plots.leading_bars("Mean absolute SHAP value", sizes, _LEADING, Axis(), amount)
    over = f", averaged over {outputs} outputs" if outputs > 1 else ""
    sample = f"{count(explanation.rows, 'row')} of {explanation.set}"
    yield figure(chart, f"How far each feature moves a row's margin{over}, in {sample}.")
    directed = [each for each in leading if (each.when_low, each.when_high) != (None, None)]
    if directed:
        series = [
            Values("lowest quarter", [each.when_low for each in directed], 5),
            Values("highest quarter", [each.when_high for each in directed], 4),
        ]
        names, marks = [each.feature for each in directed], [Mark(0, "no effect")]
        yield figure(
            charts.rows("Direction of the SHAP values", names, series, Axis(), marks),
            "The mean SHAP value where a numeric feature is low, and where it is high. To the "
            f"right of the dashed line, it raises the {predicted}.",
        )


def _dependence(dependence: Dependence, outputs: Sequence[str], scale: Axis) -> Html:
    title, names = f"Dependence on {dependence.feature}", outputs if len(outputs) > 1 else [""]
    each_output = list(enumerate(zip(names, dependence.predictions, strict=True)))
    words = [value for value in dependence.values if isinstance(value, str)]
    if words:
        dots = [Values(name, means, at) for at, (name, means) in each_output]
        return figure(charts.rows(title, words, dots, scale), None)
    xs = [float(value) for value in dependence.values]
    whole = all(x % 1 == 0 for x in xs)
    is_time = dependence.kind == "time"
    across = Axis(dependence.feature, "date" if is_time else "whole" if whole else "number")
    lines = [Series(name, xs, means, at, "joined") for at, (name, means) in each_output]
    return figure(charts.plot(title, across, scale, lines), None)
