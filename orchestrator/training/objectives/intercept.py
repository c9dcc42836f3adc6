"""The intercept, from exact sums, and the margins that rows start from."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from orchestrator.exact import order, sums
from orchestrator.exact.arrays import F32, F64, Allreduce
from orchestrator.exact.functions import exp, log, sigmoid
from orchestrator.ingest.shards import Rows
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.training.objectives.losses import loss_weights

_EDGE = 1e-6
_TWEEDIE_POWERS = {"poisson": 1.0, "gamma": 2.0}


def fit_base_score(rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
    """XGBoost's `base_score`: the one given, or else one fitted to all ranks' rows."""
    scores = params.get("base_score") or _fitted(rows, params, allreduce)
    return list(np.array(scores, np.float32).tolist())


def _fitted(rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
    objective = OBJECTIVES[params["objective"]]
    weight = loss_weights(rows.label, rows.weight, params)
    if objective.loss == "huber":
        return [order.weighted_median(rows.label, weight.astype(np.float32), allreduce)]
    if objective.loss == "softmax":
        classes = [weight[rows.label == code] for code in range(params["num_class"])]
        total, *masses = sums.totals([weight, *classes], allreduce)
        priors = log(np.array(masses) / total + _EDGE)
        return list((priors - reduce(np.add, priors) / len(priors)).tolist())
    label: F64 = rows.label.astype(np.float64)
    if rows.exposure is not None:
        power = _TWEEDIE_POWERS.get(objective.loss or "") or params["tweedie_variance_power"]
        label, weight = label / rows.exposure, weight * exp((2 - power) * log(rows.exposure))
    weighted, total = sums.totals([weight * label, weight], allreduce)
    mean = weighted / total
    if objective.loss == "logistic":
        return [_logistic_score(mean, params)]
    return [min(max(mean, 1e-30), 1e38) if objective.log_link else mean]


def _logistic_score(mean: float, params: Mapping[str, Any]) -> float:
    """As in XGBoost: the mean, even for `binary:logitraw`, or one Newton step from margin 0."""
    if params.get("scale_pos_weight", 1) == 1:
        return min(max(mean, _EDGE), 1 - _EDGE)
    step = 4 * mean - 2
    return step if params["objective"] == "binary:logitraw" else float(sigmoid(np.array([step]))[0])


def offsets(base_margin: F32 | None, exposure: F32 | None, start: list[float]) -> F32 | None:
    """XGBoost's `base_margin`, which stands in place of the intercept."""
    if exposure is None:
        return base_margin
    return (start[0] + log(exposure)).astype(np.float32)
