"""The margin that a portable run's rows start from, which is the recorded one on every device.

XGBoost derives it from the intercept, on a GPU with a logarithm that may round another way. Earlier
GPU runs began from that. So they have a *GPU start*, which their replays and audits take too.
"""

import numpy as np

from orchestrator.compat import cuda_log
from orchestrator.exact.arrays import F32
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters
from orchestrator.records.manifest import ARITHMETIC, GPU_START, RECORDED_START, Inputs
from orchestrator.records.recipe import output_count

_LEAST_SHARE = np.float32(1e-6)
"""XGBoost keeps a probability this far from 0 and from 1."""


def _logit(share: float) -> float:
    bounded = np.clip(np.float32(share), _LEAST_SHARE, 1 - _LEAST_SHARE)
    return -cuda_log.logf(float(1 / bounded - 1))


ON_A_GPU = {"logit": _logit, "log": cuda_log.logf, "log1p": cuda_log.log1pf}
"""The links whose start XGBoost derives on its device, and what a GPU makes of an intercept."""


def _depends_on_device(inputs: Inputs) -> bool:
    """Tell whether XGBoost would take a logarithm. Rows with offsets have always got ours."""
    offsets = inputs.parent or inputs.dataset.table_schema.only("base_margin", "exposure").columns
    link = inputs.recipe.objective.link
    return inputs.guarantee == "portable" and link in ON_A_GPU and not offsets


def has_gpu_start(inputs: Inputs) -> bool:
    version = ARITHMETIC if inputs.device == "cuda" else GPU_START
    return inputs.arithmetic == version and _depends_on_device(inputs)


def with_start(inputs: Inputs, *, gpu_start: bool) -> Inputs:
    """Return `inputs` with the arithmetic that says which start they have, on their device."""
    if not _depends_on_device(inputs):
        return inputs
    if inputs.device == "cuda":
        version = ARITHMETIC if gpu_start else RECORDED_START
    else:
        version = GPU_START if gpu_start else ARITHMETIC
    return inputs.model_copy(update={"arithmetic": version})


def gpu_start_of(inputs: Inputs, base_score: list[float]) -> list[float] | None:
    """Return the margins that a GPU derives from the intercept, if the run has a GPU start."""
    if not has_gpu_start(inputs):
        return None
    intercepts = np.resize(np.array(base_score, np.float32), output_count(inputs.recipe.params))
    return list(map(ON_A_GPU[inputs.recipe.objective.link], intercepts.tolist()))


def start_of(inputs: Inputs, base_score: list[float]) -> list[float]:
    """Return the margin of each output before the first round, given the intercept."""
    start = gpu_start_of(inputs, base_score)
    return start or boosters.start_margin(inputs.recipe.params, base_score)


def offsets_of(inputs: Inputs, rows: Rows, start: list[float], device: str) -> F32 | None:
    """Return the `base_margin` that XGBoost needs on `device` to begin at `start`, if any."""
    if _depends_on_device(inputs) and (device == "cuda") != has_gpu_start(inputs):
        shape = (len(rows), len(start)) if len(start) > 1 else len(rows)
        return np.full(shape, start, np.float32)
    return boosters.offsets(rows.base_margin, rows.exposure, start)
