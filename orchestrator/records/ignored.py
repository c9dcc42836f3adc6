"""Refusing the settings that a run would ignore, although they are meant to change its model."""

from collections.abc import Mapping
from typing import Any

from orchestrator.errors import InputError, listed
from orchestrator.records.objectives import OBJECTIVES, read_by_metrics
from orchestrator.records.parameters import COLUMN_SHARES, DART, OF_OBJECTIVES
from orchestrator.records.search import Range
from orchestrator.records.workflow import Workflow


def refuse_ignored(workflow: Workflow, given: Mapping[str, Any]) -> None:
    """Refuse what no run of the workflow would use. In a search, some trials may not use it."""
    values = {name: [value] for name, value in given.items()}
    space = workflow.search.settled().space if workflow.search else {}
    for name, dimension in space.items():
        values[name] = (
            [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension
        )
    objective = given["objective"]
    used = {*OBJECTIVES[objective].own, *read_by_metrics(given)}
    drops = [*values.get("rate_drop", ()), *values.get("one_drop", ())]
    if any(drops) or "dart" in values.get("booster", ()):
        used |= DART.keys()
    for name, parameter in (DART | OF_OBJECTIVES).items():
        if name not in used and any(value != parameter.default for value in values.get(name, ())):
            place = "search.space" if name in space else "params"
            raise InputError(f"{place}.{name} would be ignored: {_remedy(name, objective)}")
    if workflow.eta_schedule and "eta" in space:
        raise InputError(
            "search.space.eta would be ignored: eta_schedule takes its place. Keep one of them."
        )
    weights = workflow.feature_weights or []
    distinct = {1, *weights.values()} if isinstance(weights, dict) else set(weights)
    shares = [share for name in COLUMN_SHARES for share in values.get(name, ())]
    if len(distinct) > 1 and min(shares, default=1) == 1:
        raise InputError(
            "feature_weights would be ignored: no columns are drawn. Set params.colsample_bytree, "
            "colsample_bylevel or colsample_bynode below 1, or leave it out."
        )


def _remedy(name: str, objective: str) -> str:
    if name in DART:
        return "only DART reads it. Set params.booster to dart, or leave it out."
    if name == "scale_pos_weight":
        return f"{objective} does not read it. Weigh the rows with data.weight, or leave it out."
    readers = [other for other, facts in OBJECTIVES.items() if name in facts.own]
    return (
        f"{objective} does not read it. Set params.objective to {listed(readers, 3)}, "
        "or leave it out."
    )
