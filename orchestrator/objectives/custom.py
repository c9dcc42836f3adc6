"""Calling a user's own objective and metric, and checking that they treat each row alone.

A function that is marked as per query gets each query alone instead.
"""

import pickle
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.errors import InputError, first_line
from orchestrator.exact.arrays import F32, F64, I64
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.interface import Objective
from orchestrator.objectives.metrics import mean_of_labels
from orchestrator.objectives.ranking.queries import mean_over_queries, query_starts, query_weights
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import output_count

_PROBED = 7


class UserFunctions:
    """The user's objective and metric, unpickled. Either may be None."""

    def __init__(self, pickled: bytes | None) -> None:
        try:
            functions = pickle.loads(pickled) if pickled else {}
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker cannot load your objective or metric: {first_line(error)}."
            ) from None
        self.objective, self.metric = functions.get("objective"), functions.get("metric")
        self.per_query: list[str] = functions.get("per_query", [])
        """The roles of the functions that take one query's rows at a time."""

    def in_place_of(self, built_in: Objective) -> "Objective | CustomObjective":
        """Return the source of the gradients and the guard's loss: the user's, if there is one."""
        if self.objective is None:
            return built_in
        return CustomObjective(self.objective, built_in, per_query="objective" in self.per_query)

    def measures_whole_sets(self, params: Mapping[str, Any]) -> bool:
        """Return whether the metric gives one number for many rows, as scikit-learn's do.

        It is tried on made-up rows, so that every rank finds the same, whatever rows it has.
        """
        if self.metric is None:
            return False
        if "metric" in self.per_query:
            return True
        classes = params.get("num_class") or 2
        label = np.arange(4.0 * classes) % classes
        if not params.get("num_class") and OBJECTIVES[params["objective"]].loss != "logistic":
            label += 1  # a metric of values may need labels above 0
        predicted = np.full((len(label), output_count(params)), 1 / classes).squeeze()
        if params.get("num_target"):
            label = np.tile(label[:, None], params["num_target"])
        with suppress(Exception), np.errstate(all="ignore"):  # real rows will show what is wrong
            return np.ndim(self.metric(label, predicted)) == 0
        return False

    def of_whole_set(self, rows: Rows, predicted: F64, comm: Communicator) -> float:
        """Return the metric of all ranks' rows."""
        if "metric" in self.per_query:
            return self._mean_over_queries(rows, predicted, comm)
        return self._of_gathered(rows.label, predicted, rows.weight, comm)

    def _mean_over_queries(self, rows: Rows, predicted: F64, comm: Communicator) -> float:
        assert self.metric is not None
        starts = query_starts(rows)
        values = []
        label = rows.label.astype(np.float64)
        for size, returned in _by_query("metric", self.metric, label, predicted, starts):
            if [array.shape for array in returned] != [()]:
                raise InputError(
                    "Your metric is per query, so it should return one number. "
                    f"For a query of {size:,} rows it gave {_shapes(returned)}."
                )
            values.append(float(returned[0]))
        return mean_over_queries(np.array(values), query_weights(rows, starts), comm.allreduce)

    def _of_gathered(
        self, label: F32, predicted: F64, weight: F32 | None, comm: Communicator
    ) -> float:
        """Call the metric with all ranks' rows. They are sorted, so that no layout shows."""
        assert self.metric is not None
        local = np.column_stack(
            [label, np.ones(len(label)) if weight is None else weight, predicted]
        )
        sizes = comm.allgather(np.array([len(local)])).ravel()
        rows = np.zeros((sizes.sum(), local.shape[1]))
        first = sizes[: comm.rank].sum()
        rows[first : first + len(local)] += local
        rows = comm.allreduce(rows)
        rows = rows[np.lexsort(rows.T)]
        at = label.shape[1] if label.ndim > 1 else 1
        weights = {} if weight is None else {"sample_weight": rows[:, at].copy()}
        labels = rows[:, :at].reshape(-1, *label.shape[1:]).copy()
        predicted = rows[:, at + 1 :].reshape(-1, *predicted.shape[1:]).copy()
        with _reporting("metric"):
            value = float(self.metric(labels, predicted, **weights))
        return float(comm.allgather(np.array([value]))[0, 0])  # the ranks must agree

    def terms(self, objective: Objective) -> F64:
        """Return each row's value of the user's metric."""
        assert self.metric is not None
        values = _row_wise("metric", self.metric, objective.label, objective.mean)
        shape = objective.label.shape
        if [array.shape for array in values] not in ([shape], [shape[:1]]):
            raise InputError(
                "Your metric should return one value for each row, or one number for all. "
                f"For {len(objective.label):,} rows it gave {_shapes(values)}."
            )
        return values[0] if values[0].ndim == 1 else mean_of_labels(list(values[0].T))


class CustomObjective:
    """The user's objective on the block of rows that `built_in` holds."""

    def __init__(
        self, function: Callable[..., Any], built_in: Objective, *, per_query: bool = False
    ) -> None:
        self._label, self._margin = label, margin = built_in.label, built_in.margin
        if per_query:
            values = _joined_queries(function, label, margin, query_starts(built_in.rows))
        else:
            values = _row_wise("objective", function, label, margin)
            _check_shapes(values, margin.shape, label.shape)
        self._gradient, self._hessian, *loss = values
        self.loss = loss[0] if loss else np.zeros_like(label)
        """If the function gives no loss, the guard sees one that never rises."""

    def pair(self) -> tuple[F64, F64]:
        return self._gradient, self._hessian

    def flaw(self) -> str | None:
        """Return a message about the first value that cannot be trained on, if there is one."""
        for problem, is_bad in (
            ("a gradient that is not a number", np.isnan(self._gradient)),
            ("a hessian that is negative or not a number", ~(self._hessian >= 0)),
            ("a loss that is negative or not a number", ~(self.loss >= 0)),
        ):
            if is_bad.any():
                cell = tuple(np.argwhere(is_bad)[0])
                row = cell[: self._label.ndim]
                return (
                    f"Your objective gave {problem}, for the label {self._label[row]:g} "
                    f"at the margin {np.array2string(self._margin[row], threshold=8)}."
                )
        return None


def _check_shapes(values: list[F64], pair: tuple[int, ...], loss: tuple[int, ...]) -> None:
    if [array.shape for array in values] not in ([pair, pair], [pair, pair, loss]):
        raise InputError(
            f"Your objective should return a gradient and a hessian of shape {pair}, and "
            f"may add the loss of each row and label. It gave {_shapes(values)}."
        )


def _joined_queries(
    function: Callable[..., Any], label: F64, margin: F64, starts: I64
) -> list[F64]:
    """Return the gradients, hessians and losses of an objective that takes one query at a time."""
    gradient, hessian, loss = np.empty_like(margin), np.empty_like(margin), np.zeros_like(label)
    results = _by_query("objective", function, label, margin, starts)
    for first, (size, returned) in zip(starts.tolist(), results, strict=False):
        is_total = len(returned) == 3 and returned[2].ndim == 0
        _check_shapes(returned, (size, *margin.shape[1:]), () if is_total else label[:size].shape)
        rows = slice(first, first + size)
        gradient[rows], hessian[rows] = returned[:2]
        if returned[
            2:
        ]:  # a query's rows are sampled and weighed together, so one can hold its loss
            loss[first if is_total else rows] = returned[2]
    return [gradient, hessian, loss]


def _shapes(values: list[F64]) -> str:
    return f"the shape(s) {', '.join(str(array.shape) for array in values) or 'of nothing'}"


@contextmanager
def _reporting(role: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the function is the user's
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"Your {role} raised {type(error).__name__} in {place.name}, line {place.lineno}: "
            f"{first_line(error)}."
        ) from None


def _call(role: str, function: Callable[..., Any], label: F64, predicted: F64) -> list[F64]:
    with _reporting(role):
        returned = function(label.copy(), predicted.copy())
        arrays = returned if isinstance(returned, tuple) else [returned]
        return [np.asarray(array, np.float64) for array in arrays]


def _are_equal(first: list[F64], second: list[F64]) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=False))


def _row_wise(role: str, function: Callable[..., Any], label: F64, predicted: F64) -> list[F64]:
    """Call the user's function, and check that a few rows give the same alone and reordered."""
    values = _call(role, function, label, predicted)
    few = slice(None, None, -max(len(label) // _PROBED, 2))
    of_rows = list(takewhile(lambda array: array.shape[:1] == label.shape[:1], values))
    if of_rows:
        again = _call(role, function, label[few], predicted[few])
        if not _are_equal([array[few] for array in of_rows], again):
            raise InputError(
                f"Your {role} is not row-wise: a row's result changed with the rows beside it, or "
                "by chance. The model would then depend on the workers. If it compares the rows "
                "of a query, mark it with orchestrator.per_query."
            )
    return values


def _by_query(
    role: str, function: Callable[..., Any], label: F64, predicted: F64, starts: I64
) -> Iterator[tuple[int, list[F64]]]:
    """Yield each query's size and the function's values. A few queries are tried twice."""
    step = max(len(starts) // _PROBED, _PROBED)
    for at, (first, stop) in enumerate(pairwise(starts.tolist())):
        arguments = role, function, label[first:stop], predicted[first:stop]
        values = _call(*arguments)
        if at % step == 0 and not _are_equal(values, _call(*arguments)):
            raise InputError(
                f"Your {role} gave two results for one query. It may depend on that query's "
                "labels and scores alone, or the model would depend on the workers."
            )
        yield stop - first, values
