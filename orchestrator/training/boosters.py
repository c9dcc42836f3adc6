"""A recipe in XGBoost's own terms, and the handling of boosters."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.cluster.gpus import device_of
from orchestrator.errors import ClusterError
from orchestrator.exact.arrays import F32
from orchestrator.records.schema import Bins

_HISTOGRAM_BYTES = 2**29
_SAMPLER_KEEPS_STATE = xgboost.__version__.startswith("3.2.")


def engine_params(params: Mapping[str, Any], threads: int, device: str) -> dict[str, Any]:
    spelled = {
        name: json.dumps(value) if isinstance(value, list) and name != "eval_metric" else value
        for name, value in params.items()
    }
    if "monotone_constraints" in params:
        spelled["monotone_constraints"] = f"({','.join(map(str, params['monotone_constraints']))})"
    return spelled | {"nthread": threads, "device": device, "seed_per_iteration": True}


def histogram_bytes(bins: Bins) -> int:
    """For one node."""
    return 16 * (sum(map(len, bins.edges)) + sum(map(len, bins.categories)))


def cached_histograms(bins: Bins) -> int:
    """How many nodes' histograms XGBoost may keep. With exact sums this changes no tree."""
    return min(max(_HISTOGRAM_BYTES // histogram_bytes(bins), 1), 2**16)


def blank(params: Mapping[str, Any], base_score: list[float], matrix: DMatrix) -> Booster:
    """A booster with no trees, on one CPU thread."""
    settings = {name: value for name, value in params.items() if "constraints" not in name}
    return Booster(engine_params(settings | {"base_score": base_score}, 1, "cpu"), [matrix])


def start_margin(params: Mapping[str, Any], base_score: list[float]) -> list[float]:
    """The margin that XGBoost derives from `base_score`."""
    row = DMatrix(np.zeros((1, 1), np.float32), np.zeros(1), nthread=1)
    with xgboost.config_context(verbosity=0):
        return list(margins(blank(params, base_score, row), row)[0].tolist())


def margins(booster: Booster, matrix: DMatrix) -> F32:
    """Rows by outputs."""
    return booster.predict(matrix, output_margin=True, strict_shape=True, validate_features=False)


def margins_up_to(booster: Booster, matrix: DMatrix, rounds: int) -> F32:
    """After the first `rounds` > 0. XGBoost goes on from its cache if that holds fewer."""
    return booster.predict(
        matrix,
        output_margin=True,
        strict_shape=True,
        validate_features=False,
        iteration_range=(0, rounds),
    )


def restore_margins(booster: Booster, matrix: DMatrix) -> None:
    """Fill the cache as training did, a round at a time. A GPU would add up the trees first."""
    for rounds in range(1, booster.num_boosted_rounds() + 1):
        margins_up_to(booster, matrix, rounds)


def reseed_column_sampler(booster: Booster, params: Mapping[str, Any]) -> None:
    """XGBoost 3.2 seeds the sampler once for each updater. Have it make a new updater.

    That seed is drawn from the generator that samples the rows, so it shifts their draws too.
    """
    shares = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
    if _SAMPLER_KEEPS_STATE and any(params[name] < 1 for name in shares):
        booster.set_param("tree_method", "approx" if params["tree_method"] == "hist" else "hist")
        booster.save_config()
        booster.set_param("tree_method", params["tree_method"])


def confirm_device(booster: Booster, device: str) -> None:
    if device_of(booster) != device:
        raise ClusterError(f"Device {device} was asked for, but XGBoost finds no usable GPU.")
