"""Finding the class of an objective, or of a metric, by its name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.exact.arrays import F32, Allreduce
from orchestrator.ingest.shards import Rows
from orchestrator.objectives import levels, losses, margin_losses, ranking, survival
from orchestrator.objectives.interface import Objective, SetMetric
from orchestrator.objectives.several_labels import for_each_label
from orchestrator.records.objectives import OBJECTIVES, metric_family

LOSSES: dict[str, type[Objective]] = {
    **losses.LOSSES,
    **levels.LOSSES,
    **margin_losses.LOSSES,
    **ranking.LOSSES,
    **survival.LOSSES,
}


def set_metric_of(name: str, params: Mapping[str, Any]) -> type[SetMetric] | None:
    """Return the class of a metric that an objective's module computes for a whole set."""
    family = metric_family(name)
    if family in ("auc", "aucpr") and OBJECTIVES[params["objective"]].task != "ranking":
        return None
    return (ranking.SET_METRICS | survival.SET_METRICS).get(family)


def objective_of(params: Mapping[str, Any]) -> type[Objective]:
    objective = LOSSES[OBJECTIVES[params["objective"]].loss]
    return for_each_label(objective) if params.get("num_target") else objective


def objective_at(margin: F32, label: F32, params: Mapping[str, Any]) -> Objective:
    """Return a row-wise objective at these margins, for rows of which only the label is known."""
    return objective_of(params)(margin, Rows(None, np.empty(0, np.uint64), label), params)


def fit_base_score(rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
    """Return XGBoost's `base_score`: the one given, or else one fitted to all ranks' rows."""
    scores = params.get("base_score") or objective_of(params).intercept(rows, params, allreduce)
    return list(np.array(scores, np.float32).tolist())
