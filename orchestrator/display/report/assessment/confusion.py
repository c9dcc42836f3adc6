"""Which classes the model takes for which."""

from collections.abc import Iterator, Sequence

from orchestrator.display import charts
from orchestrator.display.markup import Html, table, tag
from orchestrator.display.report.parts import (
    amount,
    aside,
    charts_of,
    figure,
    listing,
    most_telling_first,
    percent,
)
from orchestrator.results.assessment import ModelValidation, SetFigures

_MOST_AS_NUMBERS = 6
_MOST_MISTAKES = 10
_Matrix = Sequence[Sequence[float]]


def section(found: ModelValidation) -> list[Html] | None:
    deciding, classes = found.sets[found.deciding_set], found.classes or []
    if not (deciding.confusion or any(each.confusion for each in deciding.outcomes)):
        return None
    rule = "its likeliest class" if found.task == "multiclass" else "positive above a score of 0.5"
    reading = f"A row is taken as {rule}. With a weight column, the counts are sums of weights."
    shown = [tag("p", reading)]
    if deciding.confusion and len(classes) <= _MOST_AS_NUMBERS:
        each_set = [_as_numbers(n, classes, s.confusion or []) for n, s in found.sets.items()]
        shown.append(tag("div.beside", each_set))
    elif deciding.confusion:
        shown.append(_as_shades(found.deciding_set, classes, deciding.confusion))
    # Those of the deciding set come first, since a long table is cut short.
    rows = [
        [name, *row]
        for name in most_telling_first(found)
        for row in _by_class(found.sets[name], classes)
    ]
    head = ["Set", "Class" if classes else "Label", "Precision ", "Recall ", "AUC "]
    return [*shown, listing("Precision and recall of each class", head, rows)]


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
    chart = charts.grid(f"Confusion matrix: {name}", classes, shares, "predicted class, by number")
    reading = (
        "Each row is an actual class. The stronger a cell, the more of the class is predicted "
        "there, and the diagonal is right. "
        "The table has the most frequent mistakes, each with its share of the actual class."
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


def _by_class(figures: SetFigures, classes: Sequence[str]) -> Iterator[list[str]]:
    """Yield each class's precision, recall and AUC. Of very many, only the first have an AUC."""
    counts = {
        each.name: (own[1][1], own[0][1] + own[1][1], sum(own[1]))
        for each in figures.outcomes
        if (own := each.confusion)
    }
    if (matrix := figures.confusion) and len(classes) > 2:
        counts = {
            name: (matrix[at][at], sum(row[at] for row in matrix), sum(matrix[at]))
            for at, name in enumerate(classes)
        }
    areas = {each.name: amount(each.curve.auc) for each in figures.outcomes if each.curve}
    for name, (right, predicted, actual) in counts.items():
        precision, recall = _share(right, predicted), _share(right, actual)
        yield [name, percent(precision), percent(recall), areas.get(name, "")]
