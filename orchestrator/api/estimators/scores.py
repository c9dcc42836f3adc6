"""scikit-learn's default scores on Dask data, from a few sums for each block of rows."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from distributed import Client

from orchestrator.api.arguments.arrays import default_names
from orchestrator.api.estimators.inputs import Table
from orchestrator.exact.arrays import F64, Array
from orchestrator.tables.readers.frames import Joined, to_arrow
from orchestrator.tables.readers.lazy import partitions

Summary = Callable[[Array, Array, F64], list[float]]
"""A function from a block's labels, predictions and weights to its sums."""
_task: Any = dask.delayed  # type: ignore[attr-defined]


def accuracy(predict: Callable[[Any], Array], table: Table, client: Client | None) -> float:
    weight, right = _sums(_right, predict, table, client).sum(axis=1)
    return float(right / weight)


def r_squared(predict: Callable[[Any], Array], table: Table, client: Client | None) -> float:
    weights, means, spreads, errors = _sums(_squares, predict, table, client)
    between = weights @ np.square(means - np.average(means, weights=weights))
    total, error = spreads.sum() + between, errors.sum()
    return float(1 - error / total if total else error == 0)


def _right(label: Array, predicted: Array, weight: F64) -> list[float]:
    return [weight.sum(), weight @ (label == predicted)]


def _squares(label: Array, predicted: Array, weight: F64) -> list[float]:
    label = label.astype(np.float64)
    mean = np.average(label, weights=weight)
    return [weight.sum(), mean, weight @ np.square(label - mean), weight @ (label - predicted) ** 2]


def _sums(
    summary: Summary, predict: Callable[[Any], Array], table: Table, client: Client | None
) -> F64:
    """Return a column of sums for each block. Its labels come from the same run of the graph."""
    X, arrays = table
    names, shared = default_names(arrays, X), _task(predict, traverse=False)
    blocks = partitions(Joined(X, {names[role]: values for role, values in arrays.items()}))
    tasks = [_task(_of_block)(summary, shared, block, names) for block in blocks]
    found = dask.compute(*tasks, scheduler=client)  # type: ignore[attr-defined, no-untyped-call]
    return np.array([sums for sums in found if sums]).T


def _of_block(
    summary: Summary, predict: Callable[[Any], Array], block: Joined, names: dict[str, str]
) -> list[float]:
    rows = to_arrow(block, "X")
    weight = rows[names["weight"]].to_numpy() if "weight" in names else np.ones(rows.num_rows)
    if not weight.any():
        return []
    label = rows[names["label"]].to_numpy()
    return summary(label, predict(block.features), weight.astype(np.float64))
