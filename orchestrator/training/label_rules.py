"""Matching the label columns with the objective."""

from collections.abc import Mapping
from typing import Any

from orchestrator.errors import InputError, quoted
from orchestrator.records.objectives import OBJECTIVES, LabelRange, label_range
from orchestrator.records.schema import ClassValue, Schema
from orchestrator.records.workflow import Data
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.training.parent_state import ParentState

_SEVERAL: dict[str, LabelRange | None] = {
    **dict.fromkeys(("reg:squarederror", "reg:pseudohubererror", "reg:absoluteerror")),
    **dict.fromkeys(("reg:squaredlogerror", "reg:squaredlog1perror", "reg:logistic")),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie")),
    "binary:logistic": "unit",
    "binary:logitraw": "unit",
    "binary:hinge": "0 or 1",
}
"""The objectives that take several labels, with the range that stands in place of any classes."""


def with_objective(params: Mapping[str, Any], schema: Schema, data: Data) -> dict[str, Any]:
    """Add the likely objective, if there is none. The classes have not been counted yet."""
    if schema.targets:
        flags = all(target.kind == "boolean" for target in schema.targets)
        return {"objective": "binary:logistic" if flags else "reg:squarederror", **params}
    classifies = schema.label.kind in ("category", "boolean") or data.positive is not None
    likely = "multi:softprob" if classifies else "reg:squarederror"
    return {"objective": "survival:aft" if schema.has_bounds else likely, **params}


def training_rule(
    params: Mapping[str, Any], schema: Schema, parent: ParentState | None = None
) -> LabelRule:
    """Return what the training labels must obey. A run that continues has its parent's classes."""
    name = params["objective"]
    objective = OBJECTIVES[name]
    _check_label_count(name, schema)
    if schema.targets:
        return scoring_rule(params, schema, None)
    if schema.label.is_text and not objective.classifies:
        raise InputError(
            f"The label {quoted(schema.label.name)} is text, but {name} takes numbers. "
            "For classes, use binary:logistic or multi:softprob."
        )
    if parent and parent.result:
        return scoring_rule(params, schema, parent.result.model.classes)
    return LabelRule(name, label_range(params), counted=objective.classifies)


def _check_label_count(name: str, schema: Schema) -> None:
    if name == "survival:aft":
        if not schema.has_bounds:
            raise InputError(f"data.label should be two columns, [lower, upper] for {name}.")
    elif len(schema.positions("label")) > 1 and name not in _SEVERAL:
        raise InputError(
            f"data.label should be one column for {name}. Several labels go with "
            f"{', '.join(_SEVERAL)}."
        )
    elif schema.has_bounds:
        raise InputError(
            "The dataset's two labels were stored as survival bounds. For two targets, "
            f"prepare it from a workflow whose params.objective is {name}, or train from the "
            "table itself."
        )
    texts = [target.name for target in schema.targets if target.is_text]
    if texts:
        raise InputError(
            f"The label {quoted(texts[0])} is text, but each of several labels is a number or a "
            "boolean. Give each class a column of its own, with 0 or 1."
        )


def scoring_rule(
    params: Mapping[str, Any], schema: Schema, classes: list[ClassValue] | None
) -> LabelRule:
    """Return what the labels of a scored table must obey: its classes are the training data's."""
    name = params["objective"]
    if schema.targets:
        return LabelRule(name, _SEVERAL.get(name) or label_range(params))
    soft = classes == [0, 1] and schema.label.kind == "number"
    soft = soft and OBJECTIVES[name].loss == "logistic"
    return LabelRule(name, label_range(params), classes, probabilities=soft)
