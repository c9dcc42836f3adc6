"""scikit-learn's default scores. On Dask data they come from a few sums for each block of rows."""

from collections.abc import Callable
from typing import Any, cast

import dask
import numpy as np
from distributed import Client
from sklearn.base import is_classifier

from orchestrator.api.arguments import survival
from orchestrator.api.arguments.arrays import default_names, joined
from orchestrator.api.estimators.inputs import Invalid, Table, checked, computed
from orchestrator.api.estimators.parameters import ESTIMATOR
from orchestrator.exact.arrays import F64, Array
from orchestrator.records.wording import methods_from_python
from orchestrator.records.workflow import Data
from orchestrator.tables.readers.frames import Joined, is_dask, to_arrow
from orchestrator.tables.readers.lazy import partitions

Summary = Callable[[Array, Array, F64], list[Any]]
"""A function from a block's labels and predictions, as rows by labels, and weights to its sums."""
_task: Any = dask.delayed  # type: ignore[attr-defined]


@methods_from_python(ESTIMATOR)
class Scored:
    """The `score` method. It goes before scikit-learn's mixin, which scores data in memory."""

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy or a regressor's R², on the workers for Dask data.

        With several labels, a row is right if all of its labels are, and R² is the labels' mean.
        For scikit-survival's `(event, time)`, the score is the concordance.
        """
        if not is_dask(X):
            y, sample_weight = computed(y, None), computed(sample_weight, None)
        X, arrays = checked(X, {"label": y, "weight": sample_weight})
        y = self._in_order(arrays["label"], reset=False)
        survives = survival.is_record(survival.as_records(y, self._objective()))
        if not (is_dask(X) or survives):
            return float(super().score(X, y, arrays["weight"]))  # type: ignore[misc]
        table = self._table((X, arrays), reset=False)
        if survives:
            return cast(float, self._evaluated(table, ["concordance"]))
        measure = _accuracy if is_classifier(self) else _r_squared
        score: float = self._on_cluster(lambda client: measure(self._predict_block, table, client))
        return score


def _accuracy(predict: Callable[[Any], Array], table: Table, client: Client | None) -> float:
    weight, right = _sums(_right, predict, table, client).sum(axis=0)
    return float(right / weight)


def _r_squared(predict: Callable[[Any], Array], table: Table, client: Client | None) -> float:
    by_label = []
    for weights, means, spreads, errors in _sums(_squares, predict, table, client).T:
        between = weights @ np.square(means - np.average(means, weights=weights))
        total, error = spreads.sum() + between, errors.sum()
        by_label.append(1 - error / total if total else error == 0)
    return float(np.mean(by_label))


def _right(label: Array, predicted: Array, weight: F64) -> list[Any]:
    return [weight.sum(), weight @ (label == predicted).all(axis=1)]


def _squares(label: Array, predicted: Array, weight: F64) -> list[Any]:
    label = label.astype(np.float64)
    mean = np.average(label, axis=0, weights=weight)
    spread, error = (weight @ np.square(label - other) for other in (mean, predicted))
    return [np.full_like(mean, weight.sum()), mean, spread, error]


def _sums(
    summary: Summary, predict: Callable[[Any], Array], table: Table, client: Client | None
) -> F64:
    """Return the sums of each block in turn. Its labels come from the same run of the graph."""
    X, arrays = table
    names, shared = default_names(arrays, X), _task(predict, traverse=False)
    blocks = partitions(joined(table, Data(**names)))
    tasks = [_task(_of_block)(summary, shared, block, names) for block in blocks]
    by_block = dask.compute(*tasks, scheduler=client)  # type: ignore[attr-defined, no-untyped-call]
    return np.array([sums for sums in by_block if sums])


def _of_block(
    summary: Summary, predict: Callable[[Any], Array], block: Joined, names: dict[str, Any]
) -> list[Any]:
    rows = to_arrow(block, "X")
    weight = rows[names["weight"]].to_numpy() if "weight" in names else np.ones(rows.num_rows)
    if not weight.any():
        return []
    label = np.column_stack([rows[name].to_numpy() for name in np.atleast_1d(names["label"])])
    predicted = predict(block.features).reshape(len(label), -1)
    if predicted.shape != label.shape:
        raise Invalid(f"y has {label.shape[1]} column(s), but {predicted.shape[1]} are predicted.")
    return summary(label, predicted, weight.astype(np.float64))
