"""Turning the values of a label column into an ordered list of classes."""

from collections.abc import Collection, Mapping

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.objectives import ObjectiveInfo
from orchestrator.records.schema import ClassValue, Column

MAX_CLASSES = 10_000
_EXACT_IN_FLOAT32 = 2**24

LabelValue = float | str
"""A label as it is stored. Booleans are 0.0 and 1.0."""


def class_list(
    values: Collection[LabelValue],
    label: Column,
    objective: ObjectiveInfo,
    positive: ClassValue | None,
    places: Mapping[LabelValue, str] | None = None,
) -> list[ClassValue] | None:
    """Return the sorted classes with `positive` last, or None if the objective has no classes.

    `places` tells where each value first occurs, rarest value first, for messages. Several labels
    are each 0 or 1, so their values are not collected, and they have no list.
    """
    if not objective.classifies:
        if positive is not None:
            raise InputError("data.positive names a class, but the objective has no classes.")
        return None
    if not values:
        return None
    places = places or {}

    def refuse(value: LabelValue, problem: str) -> InputError:
        place = f"{places[value]}, column" if value in places else "Column"
        shown = quoted(value) if isinstance(value, str) else f"{value:g}"
        return InputError(f"{place} {quoted(label.name)}: the label {shown} {problem}")

    numbers = [value for value in values if not isinstance(value, str)]
    if objective.task == "binary" and numbers and all(0 <= value <= 1 for value in numbers):
        soft = next((value for value in numbers if value not in (0, 1)), None)
        if soft is not None and (positive is not None or objective.loss != "logistic"):
            raise refuse(soft, "is a probability, not a class.")
        values = numbers = [0.0, 1.0]
    elif objective.task == "binary" and len(values) > 2:
        outside = [value for value in places or values if value not in (0, 1)]
        raise refuse(
            next((v for v in outside if isinstance(v, str) or not 0 < v < 1), outside[0]),
            "is out of range: a binary objective takes two classes, and the column has more. "
            "Mend the label, or use multi:softprob.",
        )
    for value in numbers:
        if value != int(value):
            raise refuse(value, "is not a whole number, so it is not a class.")
        if abs(value) >= _EXACT_IN_FLOAT32:
            raise refuse(value, "is too large for a class. List the column in data.categorical.")
    if len(values) > MAX_CLASSES:
        raise InputError(f"Column {quoted(label.name)} has more than {MAX_CLASSES:,} classes.")
    if len(values) < 2:
        raise refuse(next(iter(values)), "is the only class, so there is nothing to learn.")
    as_class = {"boolean": bool, "category": str}.get(label.kind, int)
    classes: list[ClassValue] = [as_class(value) for value in sorted(values)]
    if positive is None:
        return classes
    chosen = [value for value in classes if value == positive or str(value) == str(positive)]
    if not chosen:
        raise InputError(
            f"data.positive is {quoted(positive)}, which is not a class of {quoted(label.name)}."
            + suggest(str(positive), map(str, classes))
        )
    return [value for value in classes if value != chosen[0]] + chosen
