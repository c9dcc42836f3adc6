"""Steering XGBoost's draw of columns, by the recipe's feature weights or by our keyed draw."""

from collections.abc import Sequence

import numpy as np
from xgboost import DMatrix

from orchestrator.engines.divergence import Fault
from orchestrator.exact.arrays import I64
from orchestrator.exact.column_draws import keyed_columns
from orchestrator.model.tree import Tree
from orchestrator.records.recipe import Recipe

_CERTAIN, _LEAST_SHARE = 1e30, 1e-6
"""XGBoost takes a weight of 0 as 1e-6. Beside that, even 1e24 wins every draw."""


def weigh_columns(matrix: DMatrix, recipe: Recipe, round: int) -> None:
    """Set the feature weights that XGBoost draws this round's columns by."""
    if recipe.column_sampling:
        weights = np.array(recipe.feature_weights or [1.0] * matrix.num_col())
        drawn, forced = _drawn(recipe, round, matrix.num_col()), np.zeros(matrix.num_col())
        # Among the drawn columns the weights keep their ratios, for the draws by level and node.
        forced[drawn] = _CERTAIN * np.maximum(weights[drawn] / weights.max(), _LEAST_SHARE)
        matrix.set_info(feature_weights=forced)
    elif recipe.feature_weights:
        matrix.set_info(feature_weights=np.array(recipe.feature_weights))


def check_columns(trees: Sequence[Tree], recipe: Recipe, round: int, features: int) -> None:
    """Raise Fault if a tree splits on a feature that the round's keyed draw left out."""
    if recipe.column_sampling:
        used = np.concatenate([tree.feature[tree.left >= 0] for tree in trees])
        if (others := np.setdiff1d(used, _drawn(recipe, round, features))).size:
            raise Fault(round, f"a tree splits on feature {others[0]}, which was not drawn")


def _drawn(recipe: Recipe, round: int, features: int) -> I64:
    seed, share = recipe.params["seed"], recipe.params["colsample_bytree"]
    return keyed_columns(seed, round, features, share, recipe.feature_weights)
