"""Checking and converting the arrays that an estimator is given, in memory or in Dask."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from distributed import Client
from sklearn.utils.validation import column_or_1d

from orchestrator.api.arguments import arrays, survival
from orchestrator.compat.dask_graphs import empty_like
from orchestrator.errors import InputError, quoted, suggest
from orchestrator.predicting.plain import fits_float32
from orchestrator.records.schema import sparse_name
from orchestrator.tables.readers.frames import columns_of, is_dask

Table = tuple[Any, dict[str, Any]]
"""Features, and the arrays beside them by role."""


class Invalid(InputError, ValueError):
    """An InputError that is also the ValueError that scikit-learn expects for bad input."""


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Invalid(str(error)) from None


def is_lazy(values: Any) -> bool:
    return hasattr(values, "to_delayed")


def is_sparse(X: Any) -> bool:
    return bool(scipy.sparse.issparse(empty_like(X) if is_dask(X) else X))


def is_sound(X: Any) -> bool:
    """Tell whether scikit-learn's checks, which take longer than a row's prediction, would pass."""
    if type(X) not in (np.ndarray, scipy.sparse.csr_matrix, scipy.sparse.csr_array):
        return False
    return bool(X.ndim == 2 and X.size and X.dtype.kind in "biuf" and fits_float32(X))


def column_names(X: Any) -> list[str]:
    """Return the names that training gives the columns of a table or an array."""
    return columns_of(X) or list(map(sparse_name, range(X.shape[1])))


def renamed(X: Any, names: list[str]) -> Any:
    """Return a dense table or array with its columns, in their order, under these names."""
    if column_names(X) == names:
        return X
    if isinstance(X, np.ndarray):
        return pd.DataFrame(X, columns=names, copy=False)
    if is_dask(X) and not hasattr(X, "columns"):
        return X.to_dask_dataframe(columns=names)
    if hasattr(X, "rename_columns"):
        return X.rename_columns(names)
    changes = dict(zip(X.columns, names, strict=True))
    return X.rename(columns=changes) if hasattr(X, "iloc") else X.rename(changes)


def labels(y: Any) -> Any:
    """Return one label in one dimension, or several in two, with Python's own numbers unboxed."""
    if survival.is_record(y):
        return y
    if not is_lazy(y):
        y = y.toarray() if scipy.sparse.issparse(y) else y
        shape = np.asarray(y).shape
        several = len(shape) == 2 and shape[1] > 1
        y = np.asarray(y) if several else column_or_1d(y, warn=True)
        if y.dtype != object:
            return y
        types = pd.DataFrame(y).infer_objects().dtypes
        return y.astype(np.result_type(*types)) if all(t.kind in "biuf" for t in types) else y
    if y.ndim == 2 and y.shape[1] == 1:
        # Dask's optimiser fails on a selected column whose name is a number.
        return y.map_partitions(pd.DataFrame.squeeze, axis=1) if hasattr(y, "iloc") else y[:, 0]
    return y


def for_each_pair(name: str, values: Any, count: int) -> Sequence[Any]:
    """Return an argument that has an entry for each pair of `eval_set`, or else None for each."""
    if values is None or (isinstance(values, list | tuple) and not values):
        return [None] * count
    if not isinstance(values, list | tuple) or len(values) != count:
        raise Invalid(f"{name} should be a list of {count} array(s), one for each of eval_set.")
    return values


def pairs_of(eval_set: Any) -> Sequence[tuple[Any, Any]]:
    pairs = () if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise Invalid("eval_set should be a list of (X, y) pairs, even if there is only one.")
    return pairs


def require_columns(X: Any, names: list[str]) -> None:
    """Refuse a table that lacks the columns which `id` and `exposure` name."""
    columns = X.column_names if hasattr(X, "column_names") else list(getattr(X, "columns", ()))
    for name in names:
        if name not in columns:
            hint = suggest(name, columns_of(X)) if columns else " Give a frame, or an array to fit."
            raise Invalid(f"X has no column {quoted(name)}, which id or exposure names.{hint}")


def with_label_name(table: Table, name: str | None) -> Table:
    """Give one label in memory its name again, which the checks have taken off."""
    X, y = table[0], table[1]["label"]
    if not (name and isinstance(y, np.ndarray) and y.ndim == 1) or survival.is_record(y):
        return table
    index = X.index if isinstance(X, pd.DataFrame) and len(X) == len(y) else None
    return X, table[1] | {"label": pd.Series(y, index, name=name, copy=False)}


def categorical(names: list[str], feature_types: Any) -> list[str]:
    """Return those of the features' names that `feature_types` marks as categories."""
    listed = np.ndim(feature_types) == 1 and len(feature_types) == len(names)
    if not listed or not {*map(str, feature_types)} <= {"c", "q", "i", "int", "float"}:
        raise Invalid(
            f'feature_types is {quoted(feature_types)}, but it should list "c" or "q" for each of '
            f"the {len(names):,} features."
        )
    return [name for name, type in zip(names, feature_types, strict=True) if type == "c"]


def checked(X: Any, beside: Mapping[str, Any]) -> Table:
    """Return plain tables and arrays. An unrelated index is ignored, as in scikit-learn."""
    with as_value_errors():
        arrays.check_order(X, beside)
        return arrays.plain(X, beside)


def without_index(values: Any) -> Any:
    return values if is_lazy(values) else np.asanyarray(values)


def ones_like(labels: Any) -> Any:
    """Return a weight of 1 for each row, in the labels' own kind of array."""
    labels = labels[labels.dtype.names[0]] if survival.is_record(labels) else labels
    same = labels == labels
    return (same.all(axis=1) if labels.ndim > 1 else same).astype(float)


def computed(values: Any, client: Client | None) -> Any:
    return values.compute(scheduler=client) if is_lazy(values) else values
