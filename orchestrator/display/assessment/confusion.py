"""Which classes a model takes for which: the confusion matrix, precision and recall."""

from collections.abc import Iterator, Sequence

from orchestrator.display import charts
from orchestrator.display.assessment.parts import amount, most_telling_first, percent
from orchestrator.display.markup import Html, aside, charts_of, figure, listing, table, tag
from orchestrator.results.assessment import ModelValidation, SetFigures

_MOST_AS_NUMBERS = 3
"""A table of more classes is too wide for a phone."""
_MOST_MISTAKES = 10
_Matrix = Sequence[Sequence[float]]


def confusion_matrix(assessment: ModelValidation) -> list[Html] | None:
    deciding, classes = assessment.sets[assessment.deciding_set], assessment.classes or []
    if not (deciding.confusion or any(each.confusion for each in deciding.outcomes)):
        return None
    shown = [tag("p", _rule(assessment))]
    if deciding.confusion and len(classes) <= _MOST_AS_NUMBERS:
        each_set = [_as_numbers(n, classes, s.confusion or []) for n, s in assessment.sets.items()]
        shown.append(tag("div.beside", each_set))
    elif deciding.confusion:
        shown.append(_as_shades(assessment.deciding_set, classes, deciding.confusion))
    # Those of the deciding set come first, since a long table is cut short.
    rows = [
        [label, name, *row]
        for name in most_telling_first(assessment)
        for label, *row in _precision_and_recall(assessment.sets[name], classes)
    ]
    counts = ["Actual ", "Predicted ", "Rightly predicted "]
    head = ["Class" if classes else "Label", "Set", "Precision ", "Recall ", "AUC ", *counts]
    return [*shown, listing("Precision and recall of each class", head, rows)]


def _rule(assessment: ModelValidation) -> str:
    positive = f"class {assessment.classes[-1]}" if assessment.classes else "positive"
    if assessment.task == "multiclass":
        rule = "its likeliest class"
    elif assessment.objective == "binary:hinge":
        rule = f"{positive} if its margin is above 0"
    else:
        rule = f"{positive} above a probability of {assessment.threshold or 0.5:g}"
    counts = f"are sums of {assessment.weight}, and not rows" if assessment.weight else "are rows"
    return f"A row is taken as {rule}. The counts {counts}."


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _weight(weight: float) -> str:
    return f"{weight:,.0f}" if weight % 1 == 0 and weight < 1e12 else amount(weight)


def _as_numbers(name: str, classes: Sequence[str], matrix: _Matrix) -> Html:
    def cell(row: int, column: int) -> list[object]:
        weight = matrix[row][column]
        spelled = tag("strong" if row == column else "span", _weight(weight))
        return [spelled, " ", aside(percent(_share(weight, sum(matrix[row]))))]

    places = range(len(classes))
    rows = [[f"actual {classes[row]}", *(cell(row, at) for at in places)] for row in places]
    head = ["", *(f"predicted {each} " for each in classes)]
    return tag("div", tag("h3", name), table(head, rows))


def _as_shades(name: str, classes: Sequence[str], matrix: _Matrix) -> Html:
    shares = [[weight / (sum(row) or 1) for weight in row] for row in matrix]
    counts = [list(map(_weight, row)) for row in matrix]
    axes = "actual class", "predicted class"
    chart = charts.grid(f"Confusion matrix: {name}", classes, shares, counts, axes)
    reading = (
        "The stronger a cell, the more of its row's class is predicted there. The diagonal is "
        "right. The table has the most frequent mistakes, each with its share of the actual class."
    )
    mistakes = sorted(
        (-weight, row, column)
        for row, weights in enumerate(matrix)
        for column, weight in enumerate(weights)
        if weight and row != column
    )
    rows = [
        [classes[row], classes[column], _weight(-weight), percent(shares[row][column])]
        for weight, row, column in mistakes[:_MOST_MISTAKES]
    ]
    listed = table(["Actual", "Predicted", "Count ", "Share "], rows)
    return tag("div.beside", charts_of(figure(chart, reading)), listed)


def _precision_and_recall(figures: SetFigures, classes: Sequence[str]) -> Iterator[list[str]]:
    """Yield each class's precision, recall, AUC and counts. Only the first few have an AUC."""
    counts = {}
    for outcome in figures.outcomes:
        if outcome.confusion:
            (_, false_yes), (false_no, true_yes) = outcome.confusion
            counts[outcome.name] = true_yes, false_yes + true_yes, false_no + true_yes
    matrix = figures.confusion
    if matrix and len(classes) > 2:
        counts = {
            name: (matrix[at][at], sum(row[at] for row in matrix), sum(matrix[at]))
            for at, name in enumerate(classes)
        }
    areas = {each.name: amount(each.curve.auc) for each in figures.outcomes if each.curve}
    for name, (right, predicted, actual) in counts.items():
        precision, recall = _share(right, predicted), _share(right, actual)
        sizes = map(_weight, (actual, predicted, right))
        yield [name, percent(precision), percent(recall), areas.get(name, ""), *sizes]
