"""Which metrics a model is judged by, beyond those that its recipe names."""

from collections.abc import Mapping
from typing import Any

from orchestrator.errors import InputError
from orchestrator.records.objectives import EXACT_METRICS, check_metric, metric_family
from orchestrator.records.recipe import Recipe

_MAIN = 3
_USUAL = {
    "binary": ["auc", "ks", "brier", "logloss", "gini", "aucpr", "error"],
    "labels": ["auc", "logloss", "ks", "brier", "gini", "aucpr", "error"],
    "multiclass": ["mlogloss", "merror", "auc", "brier"],
    "regression": ["rmse", "mae"],
    "ranking": ["ndcg@10"],
    "survival": ["concordance"],
    "hinge": ["error", "auc"],
    "poisson": ["poisson-deviance", "rmse", "mae"],
    "gamma": ["gamma-deviance", "rmse", "mae"],
    "quantile": ["quantile"],
    "expectile": ["expectile"],
}
"""By loss, or else by task, with the most telling first."""
_DEFINED_BY = {
    "quantile": ["quantile_alpha"],
    "expectile": ["expectile_alpha"],
    "mphe": ["huber_slope"],
    "aft-nloglik": ["aft_loss_distribution", "aft_loss_distribution_scale"],
}
"""The parameters under which a metric's name means the same for two models."""


def main_and_others(recipe: Recipe) -> tuple[list[str], list[str]]:
    """Return the few metrics to read first, and the others. All are ones that we compute."""
    objective = recipe.objective
    in_recipe = [
        name for name in recipe.params["eval_metric"] if metric_family(name) in EXACT_METRICS
    ]
    usual = _USUAL.get(objective.loss) or _USUAL[objective.task]
    if _has_several_labels(recipe):
        usual = _USUAL["labels"]
    if objective.task == "ranking" and any(metric_family(name) == "ndcg" for name in in_recipe):
        usual = []
    # A likelihood says no more than its deviance, and has no natural zero.
    deciding = [name for name in in_recipe[-1:] if name not in ("poisson-nloglik", "gamma-nloglik")]
    names = list(dict.fromkeys([*usual[:1], *deciding, *usual[1:], *in_recipe]))
    main = [name for name in names if name != "cox-nloglik"][:_MAIN]  # it grows with the rows
    return main, [name for name in names if name not in main]


def _has_several_labels(recipe: Recipe) -> bool:
    objective = recipe.objective
    has_chances = objective.task == "binary" and objective.loss != "hinge"
    return has_chances and bool(recipe.params.get("num_target"))


def judges(recipe: Recipe, main: list[str]) -> list[str]:
    """Return the main metric that skill is measured in, and then any that training went by."""
    first = "logloss" if _has_several_labels(recipe) else main[0]  # their AUC has no interval
    return list(
        dict.fromkeys([first, *(m for m in recipe.params["eval_metric"][-1:] if m in main)])
    )


def shared(a: Recipe, b: Recipe) -> list[str]:
    """Return the metrics that mean the same for both models."""
    names = [name for recipe in (a, b) for part in main_and_others(recipe) for name in part]
    return [name for name in dict.fromkeys(names) if fits_both(name, a.params, b.params)]


def fits_both(metric: str, a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    try:
        for params in (a, b):
            check_metric(metric, params["objective"])
    except InputError:
        return False
    if metric in ("logloss", "brier") and "binary:hinge" in (a["objective"], b["objective"]):
        return False  # it gives no probabilities
    return all(a.get(key) == b.get(key) for key in _DEFINED_BY.get(metric, ()))
