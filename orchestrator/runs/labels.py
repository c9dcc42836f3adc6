"""Matching the label column with the objective."""

from collections.abc import Mapping
from typing import Any

from orchestrator.errors import InputError, quoted
from orchestrator.records.objectives import OBJECTIVES, label_range
from orchestrator.records.schema import ClassValue, Schema
from orchestrator.records.workflow import Data
from orchestrator.runs.lineage.parent_state import ParentState
from orchestrator.tables.encoding.checks import LabelRule


def with_objective(params: Mapping[str, Any], schema: Schema, data: Data) -> dict[str, Any]:
    """Add the likely objective, if there is none. The classes have not been counted yet."""
    classifies = schema.label.kind in ("category", "boolean") or data.positive is not None
    likely = "multi:softprob" if classifies else "reg:squarederror"
    has_bounds = len(schema.positions("label")) == 2
    return {"objective": "survival:aft" if has_bounds else likely, **params}


def training_rule(
    params: Mapping[str, Any], schema: Schema, parent: ParentState | None = None
) -> LabelRule:
    """Return what the training labels must obey. A run that continues has its parent's classes."""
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
    if parent and parent.result:
        return scoring_rule(params, schema, parent.result.model.classes)
    return LabelRule(name, label_range(params), counted=objective.classifies)


def scoring_rule(
    params: Mapping[str, Any], schema: Schema, classes: list[ClassValue] | None
) -> LabelRule:
    """Return what the labels of a scored table must obey: its classes are the training data's."""
    name = params["objective"]
    soft = classes == [0, 1] and schema.label.kind == "number"
    soft = soft and OBJECTIVES[name].loss == "logistic"
    return LabelRule(name, label_range(params), classes, probabilities=soft)
