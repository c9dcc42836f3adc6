"""Finding the class of an objective, or of a metric, by its name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.exact.arrays import Allreduce
from orchestrator.ingest.shards import Rows
from orchestrator.objectives import classification, quantiles, regression
from orchestrator.objectives.interface import Objective, SetMetric
from orchestrator.objectives.ranking import lambdarank
from orchestrator.objectives.ranking import metrics as query_metrics
from orchestrator.objectives.several_labels import for_each_label
from orchestrator.objectives.survival import aft, concordance, cox
from orchestrator.records.objectives import OBJECTIVES, LossName, metric_family

LOSSES: dict[LossName, type[Objective]] = {
    "squared": regression.Squared,
    "huber": regression.Huber,
    "poisson": regression.Poisson,
    "gamma": regression.Gamma,
    "tweedie": regression.Tweedie,
    "squaredlog": regression.SquaredLog,
    "squaredlog1p": regression.SquaredLog1p,
    "logistic": classification.Logistic,
    "softmax": classification.Softmax,
    "hinge": classification.Hinge,
    "absolute": quantiles.Absolute,
    "quantile": quantiles.Quantile,
    "expectile": quantiles.Expectile,
    "ndcg": lambdarank.Ndcg,
    "pairwise": lambdarank.Pairwise,
    "map": lambdarank.Map,
    "aft": aft.AcceleratedFailureTime,
    "cox": cox.Cox,
}
_SET_METRICS: dict[str, type[SetMetric]] = {
    "ndcg": query_metrics.Ndcg,
    "map": query_metrics.AveragePrecision,
    "pre": query_metrics.Precision,
    "auc": query_metrics.RocArea,
    "aucpr": query_metrics.PrecisionRecallArea,
    "concordance": concordance.Concordance,
    "cox-nloglik": cox.PartialLikelihood,
}


def set_metric_of(name: str, params: Mapping[str, Any]) -> type[SetMetric] | None:
    """Return the class of a metric that an objective's module computes for a whole set."""
    family = metric_family(name)
    if family in ("auc", "aucpr") and OBJECTIVES[params["objective"]].task != "ranking":
        return None
    return _SET_METRICS.get(family)


def objective_of(params: Mapping[str, Any]) -> type[Objective]:
    objective = LOSSES[OBJECTIVES[params["objective"]].loss]
    return for_each_label(objective) if params.get("num_target") else objective


def fit_base_score(rows: Rows, params: Mapping[str, Any], allreduce: Allreduce) -> list[float]:
    """Return XGBoost's `base_score`: the one given, or else one fitted to all ranks' rows."""
    scores = params.get("base_score") or objective_of(params).intercept(rows, params, allreduce)
    return list(np.array(scores, np.float32).tolist())
