"""A recipe in XGBoost's own terms, and the matrices that XGBoost reads."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from xgboost import Booster, DataIter, DMatrix, QuantileDMatrix

from orchestrator.errors import ClusterError, EngineFault
from orchestrator.exact.arrays import F32, Matrix
from orchestrator.ingest.shares import Rows
from orchestrator.records.schema import Bins
from orchestrator.trees.model_file import feature_types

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


def cached_histograms(bins: Bins) -> int:
    """How many nodes' histograms XGBoost may keep. With exact sums this changes no tree."""
    size = 16 * (sum(map(len, bins.edges)) + sum(map(len, bins.categories)))
    return min(max(_HISTOGRAM_BYTES // size, 1), 2**16)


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


def reseed_column_sampler(booster: Booster, params: Mapping[str, Any]) -> None:
    """XGBoost 3.2 seeds the sampler once for each updater. Have it make a new updater."""
    samples = any(params[f"colsample_by{unit}"] < 1 for unit in ("tree", "level", "node"))
    if samples and _SAMPLER_KEEPS_STATE:
        booster.set_param("tree_method", "approx" if params["tree_method"] == "hist" else "hist")
        booster.save_config()
        booster.set_param("tree_method", params["tree_method"])


def confirm_device(booster: Booster, device: str) -> None:
    """With no usable GPU, XGBoost only warns, and goes on with the CPU."""
    actual = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not actual.startswith(device):
        raise ClusterError(f"Device {device} was asked for, but XGBoost finds no usable GPU.")


def plain_matrix(
    features: Matrix,
    categories: Sequence[Sequence[str]],
    threads: int,
    base_margin: F32 | None = None,
) -> DMatrix:
    return DMatrix(
        features,
        base_margin=base_margin,
        feature_types=feature_types(categories),
        enable_categorical=True,
        nthread=threads,
    )


class _Blocks(DataIter):
    def __init__(self, blocks: Sequence[Rows], types: list[str]) -> None:
        super().__init__()
        self._blocks, self._types, self._next = blocks, types, 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._next == len(self._blocks):
            return False
        input_data(data=self._blocks[self._next].features, feature_types=self._types)
        self._next += 1
        return True

    def reset(self) -> None:
        self._next = 0


def binned_matrix(blocks: Sequence[Rows], bins: Bins, max_bin: int, threads: int) -> DMatrix:
    """A matrix cut at our edges. Build it outside the collective, where no sketch is merged."""
    columns = [
        np.array(edges or range(len(words)), np.float32)
        for edges, words in zip(bins.edges, bins.categories, strict=True)
    ]
    sizes = [len(column) for column in columns]
    edges_alone = scipy.sparse.csc_matrix(
        (
            np.concatenate(columns),
            np.concatenate([np.arange(size) for size in sizes]),
            np.cumsum([0, *sizes]),
        )
    ).tocsr()
    types = feature_types(bins.categories)
    options: dict[str, Any] = {"max_bin": max_bin, "nthread": threads, "enable_categorical": True}
    reference = QuantileDMatrix(edges_alone, feature_types=types, **options)
    matrix = QuantileDMatrix(_Blocks(blocks, types), ref=reference, **options)
    starts, cuts = matrix.get_quantile_cut()
    for at, edges in enumerate(bins.edges):
        found = cuts[starts[at] + 1 : starts[at + 1] - 1].tolist()
        if len(edges) > 1 and found != edges[1:max_bin].tolist():
            raise EngineFault(f"Engine fault: XGBoost did not cut feature {at} at the bin edges.")
    return matrix
