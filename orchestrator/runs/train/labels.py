"""Matching the label column with the objective."""

from collections.abc import Mapping
from typing import Any

from orchestrator.errors import InputError, quoted
from orchestrator.records.objectives import OBJECTIVES, label_range
from orchestrator.records.schema import ClassValue, Schema
from orchestrator.tables.encoding.checks import LabelRule


def likely_objective(schema: Schema, positive: ClassValue | None) -> str:
    """For a workflow that names none. Whether there are just two classes is known only later."""
    if len(schema.positions("label")) == 2:
        return "survival:aft"
    classifies = schema.label.kind in ("category", "boolean") or positive is not None
    return "multi:softprob" if classifies else "reg:squarederror"


def training_rule(params: Mapping[str, Any], schema: Schema) -> LabelRule:
    name = params["objective"]
    objective, bounds = OBJECTIVES[name], len(schema.positions("label")) == 2
    if bounds != (name == "survival:aft"):
        wanted = "one column" if bounds else "two columns, [lower, upper]"
        raise InputError(f"data.label should be {wanted} for {name}.")
    if schema.label.is_text and not objective.classifies:
        raise InputError(
            f"The label {quoted(schema.label.name)} is text, but {name} takes numbers. "
            "For classes, use binary:logistic or multi:softprob."
        )
    return LabelRule(name, label_range(params), counted=objective.classifies)


def scoring_rule(
    params: Mapping[str, Any], schema: Schema, classes: list[ClassValue] | None
) -> LabelRule:
    """For data that a model is measured on, whose classes must be the training data's."""
    name = params["objective"]
    soft = classes == [0, 1] and schema.label.kind == "number"
    soft = soft and OBJECTIVES[name].loss == "logistic"
    return LabelRule(name, label_range(params), classes, probabilities=soft)
