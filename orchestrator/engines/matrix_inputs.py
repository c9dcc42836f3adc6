"""What both engines give XGBoost beside the features: labels, margins and feature weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xgboost import DMatrix

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.divergence import Fault
from orchestrator.engines.job import Job
from orchestrator.exact.arrays import I64
from orchestrator.exact.hashing import keyed_columns
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters, matrices, model_file
from orchestrator.model.boosters import offsets
from orchestrator.model.forest import Tree
from orchestrator.records.recipe import Recipe

_CERTAIN, _LEAST_SHARE = 1e30, 1e-6
"""XGBoost takes a weight of 0 as 1e-6. Beside that, even 1e24 wins every draw."""


def label_arguments(rows: Rows) -> dict[str, Any]:
    """Return the labels and the weights, under the names of DMatrix's arguments."""
    label = "label" if rows.upper is None else "label_lower_bound"
    return {label: rows.label, "label_upper_bound": rows.upper, "weight": rows.weight}


def reads_of(job: Job, name: str, comm: Communicator) -> list[Callable[[], Rows]]:
    """Return a reader for each chunk of a rank's rows. Call them outside the collective.

    The margins start from any parent's trees. Those split at other edges than this run's bins, so
    they are applied to the values themselves.
    """
    reads = job.sets[name].reads(comm.rank, comm.size, job.coding)
    if job.inherited is None:
        return reads
    params = job.inputs.recipe.params
    start = boosters.start_margin(params, params["base_score"])
    parent = model_file.load(job.inherited)
    parent.set_param({"nthread": 1})

    def continued(read: Callable[[], Rows]) -> Rows:
        rows = read()
        offset = offsets(rows.base_margin, rows.exposure, start)
        matrix = matrices.plain(rows.features, job.bins.categories, 1, offset)
        margin = boosters.margins(parent, matrix)
        margin = margin if margin.shape[1] > 1 else margin[:, 0]
        return replace(rows, base_margin=margin, exposure=None)

    return [partial(continued, read) for read in reads]


def is_routed(job: Job) -> bool:
    """Tell whether the portable engine sends the scored rows down the trees without XGBoost."""
    sparse = job.inputs.dataset.table_schema.sparse
    return job.inputs.device == "cpu" and not (sparse or job.on_disk)


def weigh_columns(matrix: DMatrix, recipe: Recipe, round: int) -> None:
    """Set the feature weights that XGBoost draws this round's columns by."""
    if recipe.column_sampling:
        weights = np.array(recipe.feature_weights or [1.0] * matrix.num_col())
        drawn = _drawn(recipe, round, matrix.num_col())
        forced = np.zeros(matrix.num_col())
        # Among the drawn columns the weights keep their ratios, for the draws by level and node.
        forced[drawn] = _CERTAIN * np.maximum(weights[drawn] / weights.max(), _LEAST_SHARE)
        matrix.set_info(feature_weights=forced)
    elif recipe.feature_weights:
        matrix.set_info(feature_weights=np.array(recipe.feature_weights))


def check_columns(trees: Sequence[Tree], recipe: Recipe, round: int, features: int) -> None:
    """Raise Fault if a tree splits on a feature that the round's keyed draw left out."""
    if recipe.column_sampling:
        used = np.concatenate([tree.feature[tree.left >= 0] for tree in trees])
        others = np.setdiff1d(used, _drawn(recipe, round, features))
        if others.size:
            raise Fault(round, f"a tree splits on feature {others[0]}, which was not drawn")


def _drawn(recipe: Recipe, round: int, features: int) -> I64:
    seed, share = recipe.params["seed"], recipe.params["colsample_bytree"]
    return keyed_columns(seed, round, features, share, recipe.feature_weights)
