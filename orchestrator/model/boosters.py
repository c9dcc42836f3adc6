"""Making boosters from a recipe's parameters, and reading their margins and gains."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from xgboost import Booster, DMatrix

from orchestrator.compat.model_document import stock_names
from orchestrator.compat.xgboost_booster import device_of, with_no_trees
from orchestrator.compat.xgboost_stand_in import StandInBooster
from orchestrator.compat.xgboost_versions import (
    CACHES_OFFSET_MARGINS,
    LACKED_OBJECTIVES,
    OBJECTIVES_NEEDING_STAND_IN,
)
from orchestrator.errors import ClusterError
from orchestrator.exact.arrays import F32
from orchestrator.exact.links import start_margins
from orchestrator.exact.series import log
from orchestrator.records.objectives import NOT_IN_XGBOOST
from orchestrator.records.recipe import has_vector_leaves, output_count
from orchestrator.records.schema import Bins, Schema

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
    metrics = params.get("eval_metric")
    if isinstance(metrics, list):  # XGBoost would refuse these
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
        content = booster.save_raw()
        booster = StandInBooster()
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


def offsets(base_margin: F32 | None, exposure: F32 | None, start: list[float]) -> F32 | None:
    """Return the rows' `base_margin` for XGBoost, which stands in place of the intercept."""
    if exposure is None:
        return base_margin
    return np.add.outer(log(exposure), start if len(start) > 1 else start[0]).astype(np.float32)


def first_margins(rows: int, start: list[float], offset: F32 | None) -> F32:
    """Return the margins before any tree, rows by outputs."""
    margins = np.empty((rows, len(start)), np.float32)
    margins.T[:] = np.c_[start] if offset is None else offset.T
    return margins


class RunningMargins:
    """One booster's margins on one matrix. They only move forward.

    A row's margin is its offset, or else the intercept, with each tree's leaf added in turn in
    float32. Any other order of additions rounds differently, and so leads to other trees.

    XGBoost's own cache does the work where it can. From 3.5 it has none for a matrix with offsets,
    so the margins so far become the matrix's `base_margin`, and only the new rounds are predicted.
    """

    def __init__(self, booster: Booster, matrix: DMatrix, offset: F32 | None, device: str) -> None:
        self._booster, self._matrix = booster, matrix
        self._rounds = 0
        # Given several rounds, a GPU adds up their trees first, which training never does.
        self._stepwise = device == "cuda"
        self._carried = None if CACHES_OFFSET_MARGINS else offset
        if offset is not None:
            matrix.set_base_margin(offset)

    def after(self, rounds: int) -> F32:
        """Return the margins after `rounds`, rows by outputs. 0 needs a booster with no trees."""
        if self._stepwise:
            for step in range(self._rounds + 1, rounds):
                self._advance(step)
        return self._advance(rounds)

    def _advance(self, rounds: int) -> F32:
        done, self._rounds = self._rounds, rounds
        if self._carried is None:
            return margins(self._booster, self._matrix, (0, rounds))
        if rounds == done > 0:
            return self._carried
        self._matrix.set_base_margin(self._carried)
        self._carried = margins(self._booster, self._matrix, (done, rounds))
        return self._carried


def gain_shares(booster: Booster, schema: Schema) -> dict[str, float]:
    """Return each feature's share of the total gain, largest first, by the column's own name."""
    scores = booster.get_score(importance_type="total_gain")
    gains = {
        feature.name: float(scores.get(name, 0))  # type: ignore[arg-type]
        for feature, name in zip(schema.features, stock_names(schema), strict=True)
    }
    total = sum(gains.values())
    usable = 0 < total < float("inf")
    ranked = sorted(gains, key=lambda name: -gains[name])
    return {name: gains[name] / total if usable else 0.0 for name in ranked}
