"""Turning a recipe's parameters into XGBoost's, and making and querying boosters."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.compat.start_margins import start_margins
from orchestrator.compat.xgboost_booster import device_of, with_no_trees
from orchestrator.compat.xgboost_stand_in import StandInBooster
from orchestrator.compat.xgboost_versions import LACKED_OBJECTIVES, OBJECTIVES_NEEDING_STAND_IN
from orchestrator.errors import ClusterError
from orchestrator.exact.arrays import F32
from orchestrator.records.objectives import NOT_IN_XGBOOST
from orchestrator.records.recipe import has_vector_leaves, output_count
from orchestrator.records.schema import Bins

_HISTOGRAM_BYTES = 2**29
_LIKELY_TREE_BYTES = 2**31
_STOOD_IN_FOR = (*OBJECTIVES_NEEDING_STAND_IN, *LACKED_OBJECTIVES)
LIKELY_LEAVES = 64
"""Deep trees are seldom full, so memory is planned for no more than this many leaves."""


def engine_params(params: Mapping[str, Any], threads: int, device: str) -> dict[str, Any]:
    spelled = {
        name: json.dumps(value) if isinstance(value, list) and name != "eval_metric" else value
        for name, value in params.items()
    }
    if isinstance(metrics := params.get("eval_metric"), list):  # XGBoost would refuse these
        spelled["eval_metric"] = [name for name in metrics if name not in NOT_IN_XGBOOST]
    if "monotone_constraints" in params:
        spelled["monotone_constraints"] = f"({','.join(map(str, params['monotone_constraints']))})"
    return spelled | {"nthread": threads, "device": device, "seed_per_iteration": True}


def histogram_bytes(bins: Bins, params: Mapping[str, Any]) -> int:
    """Return the size of one node's histogram."""
    outputs = output_count(params) if has_vector_leaves(params) else 1
    return 16 * outputs * (sum(map(len, bins.edges)) + sum(map(len, bins.categories)))


def most_leaves(params: Mapping[str, Any]) -> int:
    by_depth = 2 ** min(params["max_depth"] or 40, 40)
    return int(min(params["max_leaves"] or by_depth, by_depth))


def cached_histograms(bins: Bins, params: Mapping[str, Any]) -> int:
    """Return how many nodes' histograms XGBoost may cache. With exact sums this changes no tree.

    A level whose parents have left the cache costs a pass over all rows, so a tree of the likely
    size gets more room than a larger one. Its last level is held whatever the limit.
    """
    size, leaves = histogram_bytes(bins, params), min(most_leaves(params), LIKELY_LEAVES)
    likely = leaves if leaves * size <= _LIKELY_TREE_BYTES else leaves // 2
    return min(max(_HISTOGRAM_BYTES // size, likely, 1), 2**16)


def to_grow(settings: Mapping[str, Any], start: list[float], matrix: DMatrix) -> Booster:
    """Return a booster with no trees, which grows them from our gradients and nothing else."""
    hidden = settings["objective"] in _STOOD_IN_FOR
    return with_no_trees(settings, matrix, start if hidden else None)


def to_grow_on(booster: Booster, settings: Mapping[str, Any], start: list[float]) -> Booster:
    """Return a loaded or sliced booster, ready to go on as that of `to_grow` would."""
    if settings["objective"] in _STOOD_IN_FOR and not isinstance(booster, StandInBooster):
        content, booster = booster.save_raw(), StandInBooster()
        booster.load_model(content, start)
    booster.set_param({name: value for name, value in settings.items() if name != "eval_metric"})
    return booster


def blank(params: Mapping[str, Any], base_score: list[float], matrix: DMatrix) -> Booster:
    """Return a booster with no trees, on one CPU thread."""
    settings = {name: value for name, value in params.items() if "constraints" not in name}
    return with_no_trees(engine_params(settings | {"base_score": base_score}, 1, "cpu"), matrix)


def start_margin(params: Mapping[str, Any], base_score: list[float]) -> list[float]:
    """Return the margin that XGBoost derives from `base_score`."""
    if params["objective"] in LACKED_OBJECTIVES:
        return start_margins(params["objective"], base_score)
    row = DMatrix(np.zeros((1, 1), np.float32), np.zeros(1), nthread=1)
    with xgboost.config_context(verbosity=0):
        return list(margins(blank(params, base_score, row), row)[0].tolist())


def margins(booster: Booster, matrix: DMatrix, rounds: tuple[int, int] = (0, 0)) -> F32:
    """Return the margins, rows by outputs, from a range of `rounds`. (0, 0) stands for all."""
    return booster.predict(
        matrix,
        output_margin=True,
        strict_shape=True,
        validate_features=False,
        iteration_range=rounds,
    )


def confirm_device(booster: Booster, device: str) -> None:
    if device_of(booster) != device:
        raise ClusterError(f"Device {device} was asked for, but XGBoost finds no usable GPU.")
