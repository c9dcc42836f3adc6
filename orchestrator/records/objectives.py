"""Facts about XGBoost's objectives and metrics that hold before any data is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.errors import InputError, quoted, suggest

Task = Literal["regression", "binary", "multiclass", "ranking", "survival"]
LossName = Literal[
    "squared", "logistic", "softmax", "poisson", "gamma", "tweedie", "huber",
    "squaredlog", "squaredlog1p", "absolute", "quantile", "expectile", "hinge",
    "ndcg", "pairwise", "map", "aft", "cox",
]  # fmt: skip
LinkName = Literal[
    "identity", "logit", "raw logit", "softmax", "step", "log", "log1p", "sorted", "increments"
]
LabelRange = Literal["any", "unit", "nonnegative", "positive", "above -1", "grade", "0 or 1"]


@dataclass(frozen=True)
class ObjectiveInfo:
    task: Task
    metric: str
    """The default metric."""
    labels: LabelRange
    loss: LossName
    """Our own implementation, which portable runs train with."""
    link: LinkName
    """How its margins stand for predictions. See `exact/links.py`."""
    own: tuple[str, ...] = ()
    """The parameters that only this objective, or a few, read."""

    @property
    def classifies(self) -> bool:
        return self.task in ("binary", "multiclass")

    @property
    def is_tweedie(self) -> bool:
        """Whether it is a Poisson, gamma or Tweedie regression, which may have an exposure."""
        return self.task == "regression" and self.link == "log"


_SCALED = ("scale_pos_weight",)
_RANKING = (
    "lambdarank_pair_method",
    "lambdarank_num_pair_per_sample",
    "lambdarank_normalization",
    "lambdarank_score_normalization",
    "ndcg_exp_gain",
)
_AFT = ("aft_loss_distribution", "aft_loss_distribution_scale")

OBJECTIVES = {
    "reg:squarederror": ObjectiveInfo("regression", "rmse", "any", "squared", "identity", _SCALED),
    "reg:logistic": ObjectiveInfo("regression", "rmse", "unit", "logistic", "logit", _SCALED),
    "binary:logistic": ObjectiveInfo("binary", "logloss", "any", "logistic", "logit", _SCALED),
    "binary:logitraw": ObjectiveInfo("binary", "logloss", "any", "logistic", "raw logit", _SCALED),
    "multi:softprob": ObjectiveInfo("multiclass", "mlogloss", "any", "softmax", "softmax"),
    "multi:softmax": ObjectiveInfo("multiclass", "mlogloss", "any", "softmax", "softmax"),
    "count:poisson": ObjectiveInfo(
        "regression", "poisson-nloglik", "nonnegative", "poisson", "log"
    ),
    "reg:gamma": ObjectiveInfo("regression", "gamma-deviance", "positive", "gamma", "log", _SCALED),
    "reg:tweedie": ObjectiveInfo(
        "regression",
        "tweedie-nloglik",
        "nonnegative",
        "tweedie",
        "log",
        ("tweedie_variance_power",),
    ),
    "reg:pseudohubererror": ObjectiveInfo(
        "regression", "mphe", "any", "huber", "identity", ("huber_slope",)
    ),
    "reg:squaredlogerror": ObjectiveInfo(
        "regression", "rmsle", "above -1", "squaredlog", "identity"
    ),
    "reg:squaredlog1perror": ObjectiveInfo(
        "regression", "rmsle", "above -1", "squaredlog1p", "log1p"
    ),
    "reg:absoluteerror": ObjectiveInfo("regression", "mae", "any", "absolute", "identity"),
    "reg:quantileerror": ObjectiveInfo(
        "regression", "quantile", "any", "quantile", "sorted", ("quantile_alpha",)
    ),
    "reg:expectileerror": ObjectiveInfo(
        "regression", "expectile", "any", "expectile", "increments", ("expectile_alpha",)
    ),
    "binary:hinge": ObjectiveInfo("binary", "error", "any", "hinge", "step"),
    "rank:ndcg": ObjectiveInfo("ranking", "ndcg", "nonnegative", "ndcg", "identity", _RANKING),
    "rank:pairwise": ObjectiveInfo(
        "ranking", "ndcg", "nonnegative", "pairwise", "identity", _RANKING
    ),
    "rank:map": ObjectiveInfo("ranking", "map", "0 or 1", "map", "identity", _RANKING),
    "survival:aft": ObjectiveInfo("survival", "aft-nloglik", "nonnegative", "aft", "log", _AFT),
    "survival:cox": ObjectiveInfo("survival", "cox-nloglik", "any", "cox", "log"),
}

_VALUE_METRICS = (
    *("rmse", "rmsle", "mae", "mape", "mphe"),
    *("poisson-nloglik", "poisson-deviance", "gamma-deviance", "gamma-nloglik", "tweedie-nloglik"),
)
_BINARY_METRICS = ("logloss", "error", "auc", "aucpr", "ks", "gini", "brier")
_MULTICLASS_METRICS = ("mlogloss", "merror", "auc", "aucpr", "ks", "gini", "brier")
NOT_IN_XGBOOST = ("concordance", "ks", "gini", "brier", "poisson-deviance")
"""The metrics that only we compute, and so only a portable run has in each round."""
RANKING_METRICS = ("ndcg", "map", "pre")
DEFAULT_TOP = 32
"""How many of a query's first rows XGBoost pairs, and measures, unless it is told otherwise."""
_OWN_METRICS = {
    "survival:aft": ("aft-nloglik", "interval-regression-accuracy", "concordance"),
    "survival:cox": ("cox-nloglik", "concordance"),
    "reg:quantileerror": ("quantile", *_VALUE_METRICS),
    "reg:expectileerror": ("expectile", *_VALUE_METRICS),
}
EXACT_METRICS = frozenset(
    _VALUE_METRICS + _BINARY_METRICS + _MULTICLASS_METRICS + RANKING_METRICS
).union(*_OWN_METRICS.values())
METRIC_PARAMETERS = {
    "tweedie-nloglik": "tweedie_variance_power",
    "mphe": "huber_slope",
    "quantile": "quantile_alpha",
    "expectile": "expectile_alpha",
    "ndcg": "ndcg_exp_gain",
}
"""The parameter that a metric reads, whatever the objective."""
_MAXIMISED = (
    "auc",
    "aucpr",
    "ks",
    "gini",
    "ams",
    "interval-regression-accuracy",
    "concordance",
    *RANKING_METRICS,
)
_ARGUMENTS = {
    "error": r"(@(0?\.\d+|[01](\.0*)?))?",
    "tweedie-nloglik": r"(@1(\.\d*)?)?",
    "ams": r"@[\d]*\.?\d+",
    **dict.fromkeys(RANKING_METRICS, r"(@[1-9]\d*)?-?"),
}


def label_range(params: Mapping[str, Any]) -> LabelRange:
    objective = OBJECTIVES[params["objective"]]
    graded = objective.task == "ranking" and objective.labels == "nonnegative"
    return "grade" if graded and params.get("ndcg_exp_gain", True) else objective.labels


def metric_family(name: str) -> str:
    """Return a metric's name without its arguments: `ndcg` for `ndcg@5-`."""
    return name.partition("@")[0].rstrip("-")


def read_by_metrics(params: Mapping[str, Any]) -> list[str]:
    families = map(metric_family, params.get("eval_metric") or ())
    return [METRIC_PARAMETERS[family] for family in families if family in METRIC_PARAMETERS]


def is_maximised(metric: str) -> bool:
    return metric_family(metric) in _MAXIMISED


def check_metric(name: str, objective: str, key: str = "params.eval_metric") -> None:
    """Refuse a metric that is unknown or that means nothing for `objective`."""
    facts = OBJECTIVES[objective]
    if objective in _OWN_METRICS:
        fitting: tuple[str, ...] = _OWN_METRICS[objective]
    elif facts.task == "multiclass":
        fitting = _MULTICLASS_METRICS
    elif facts.task == "binary" or facts.loss == "logistic":
        fitting = (*_BINARY_METRICS, *_VALUE_METRICS, *RANKING_METRICS, "ams")
    else:
        fitting = (*_VALUE_METRICS, *RANKING_METRICS)
        fitting += ("auc", "aucpr") if facts.task == "ranking" else ()
    family = metric_family(name)
    if family not in fitting:
        hint = suggest(family, fitting) or f" It takes {', '.join(fitting)}."
        raise InputError(f"{key}: {objective} has no metric {quoted(name)}.{hint}")
    if not re.fullmatch(_ARGUMENTS.get(family, ""), name.removeprefix(family)):
        raise InputError(f"{key}: what follows {family} in {quoted(name)} is wrong.")
