"""What both engines give XGBoost beside the features: labels, margins and feature weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xgboost import DMatrix

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.compat.xgboost_versions import is_mended
from orchestrator.engines.divergence import Fault
from orchestrator.engines.job import Job
from orchestrator.exact.arrays import F32, I64, Matrix
from orchestrator.exact.gpu.device import Gpu, gpu_for
from orchestrator.exact.hashing import keyed_columns
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters, matrices, model_file
from orchestrator.model.boosters import offsets
from orchestrator.model.forest import Forest, Tree
from orchestrator.model.gpu_routing import GpuRows, GpuTree, cell_type
from orchestrator.records.manifest import RECORDED_START, Inputs
from orchestrator.records.recipe import Recipe, output_count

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
    inherited = _inherited_margins(job, job.inherited, start)

    def continued(read: Callable[[], Rows]) -> Rows:
        rows = read()
        margin = inherited(rows.features, offsets(rows.base_margin, rows.exposure, start))
        margin = margin if margin.shape[1] > 1 else margin[:, 0]
        return replace(rows, base_margin=margin, exposure=None)

    return [partial(continued, read) for read in reads]


def _inherited_margins(
    job: Job, model: bytes, start: list[float]
) -> Callable[[Matrix, F32 | None], F32]:
    """Return a function that gives the parent's margins, for a block's features and offsets."""
    gpu = gpu_of(job)
    if gpu is None:
        parent = model_file.load_with_threads(model, 1)
        return lambda features, offset: boosters.margins(
            parent, matrices.plain(features, job.bins.categories, 1, offset)
        )
    trees = [GpuTree.of(gpu, tree) for trees in Forest.of_file(model).rounds for tree in trees]

    def on_gpu(features: F32, offset: F32 | None) -> F32:
        rows = GpuRows(gpu, features.shape)
        rows.add(features)
        first = gpu.to_device(boosters.first_margins(len(features), start, offset))
        return gpu.to_host(rows.with_leaves(first, [trees]))

    return on_gpu


def is_routed(job: Job) -> bool:
    """Tell whether the portable engine sends rows down the trees without XGBoost.

    On a CPU those are the scored rows, and on a GPU all.
    """
    inputs = job.inputs
    return not (inputs.dataset.table_schema.sparse or job.on_disk or _adds_forest_first(inputs))


def _adds_forest_first(inputs: Inputs) -> bool:
    """Tell whether runs with these inputs have had a round's trees added up first, by XGBoost.

    Its GPU does so before 3.5, and since then where it predicts a single output.
    """
    params = inputs.recipe.params
    if inputs.device == "cpu" or params["num_parallel_tree"] == 1:
        return False
    has_records = output_count(params) == 1 and inputs.arithmetic != RECORDED_START
    return has_records or not is_mended(inputs.xgboost)


def gpu_of(job: Job) -> Gpu | None:
    """Return the GPU on which the job's rows and rounds stay, if they do."""
    stays = job.inputs.guarantee == "portable" and is_routed(job)
    return gpu_for(job.inputs.device) if stays else None


def training_cell(job: Job) -> type[np.generic]:
    """Return the type in which a GPU holds a training row's features."""
    rows, bins, max_bin = job.sets["train"], job.bins, job.inputs.recipe.params["max_bin"]
    most = max(min(max(map(len, bins.edges)), max_bin), *map(len, bins.categories))
    return cell_type(most if rows.present == rows.rows * len(bins.edges) else most + 1)


def gpu_rows(job: Job, comm: Communicator) -> dict[str, GpuRows]:
    """Return the room on the GPU for a rank's rows of each set, or nothing if they are not kept."""
    gpu = gpu_of(job)
    if gpu is None:
        return {}
    bins, max_bin = job.bins, job.inputs.recipe.params["max_bin"]
    lows = [
        edges[:max_bin] or range(len(words))
        for edges, words in zip(bins.edges, bins.categories, strict=True)
    ]
    rooms = {}
    for name, rows in job.sets.items():
        start, stop = rows.bounds(comm.size)[comm.rank : comm.rank + 2]
        binning = (training_cell(job), lows) if name == "train" else ()
        rooms[name] = GpuRows(gpu, (stop - start, len(lows)), *binning)
    return rooms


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
