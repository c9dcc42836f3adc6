"""Labels and other columns given as arrays beside the features, as in `train(X, y)`."""

import re
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.api.arguments import survival
from orchestrator.compat.polars_plans import is_lazy_frame, may_reorder
from orchestrator.errors import InputError, first_line, quoted, suggest
from orchestrator.records.locations import without_secrets
from orchestrator.records.workflow import Data
from orchestrator.tables.readers.frames import (
    ALIGN,
    Joined,
    columns_of,
    frame_of,
    same_index,
    unmasked,
)

ROLES = ("label", "weight", "base_margin", "exposure", "group", "id")
_BOUNDS = ["label_lower", "label_upper"]
_OF_ARRAYS = r"f\d+|qid"
"""The names that have a meaning beside an array's or a sparse matrix's columns."""


def is_array(value: Any, role: str, table: Any = None) -> bool:
    """Return whether `value` holds a role's values, and not the names of columns of `table`."""
    if not isinstance(value, list | tuple):
        return is_lazy_frame(value) or len(getattr(value, "shape", ())) > 0
    if not all(isinstance(item, str) for item in value):
        return True
    if len(value) <= 2 or role in ("base_margin", "id"):
        return False
    if role != "label":
        return True
    repeats = len(set(value)) < len(value)  # a class occurs in many rows
    if not hasattr(table, "shape"):
        return repeats
    one_a_row = isinstance(table.shape[0], int) and table.shape[0] == len(value)
    return set(value).isdisjoint(columns_of(table)) or (repeats and one_a_row)


def plain(features: Any, beside: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Collect Polars' lazy frames, and make masked arrays and matrices plain arrays."""
    given = {"features": features, **beside}
    if any(map(is_lazy_frame, given.values())):
        given = _collected({role: values for role, values in given.items() if values is not None})
    converted = {role: _plain(values, role) for role, values in given.items()}
    return converted.get("features"), {role: converted.get(role) for role in beside}


def _collected(given: Mapping[str, Any]) -> dict[str, Any]:
    import polars

    lazy = {role: values for role, values in given.items() if is_lazy_frame(values)}
    try:
        if len(given) > 1 and any(map(may_reorder, lazy.values())):
            raise InputError(
                "After a join, a grouping, a sort or a random step, Polars may give a LazyFrame's "
                "rows in another order each time, so they need not match those given beside them. "
                "Call collect() on the whole table first, and select from that."
            )
        return {**given, **dict(zip(lazy, polars.collect_all(lazy.values()), strict=True))}
    except (polars.exceptions.PolarsError, OSError) as error:
        reason = without_secrets(first_line(error))
        raise InputError(f"The Polars LazyFrame cannot be collected: {reason}.") from error


def _plain(values: Any, role: str) -> Any:
    if not (isinstance(values, np.ndarray) and values.dtype.names and values.ndim == 1):
        return unmasked(values)
    if role == "features":
        return values
    if len(values.dtype.names) == 1:
        return unmasked(values[values.dtype.names[0]])
    return values if role == "label" else frame_of(values).to_numpy()


def check_order(features: Any, beside: Mapping[str, Any]) -> None:
    """Refuse pandas indexes that hold the same labels in different orders.

    If one of them is a default index, it may have been reset after a shuffle, or the other side may
    have been shuffled alone. Nothing tells which.
    """
    given = {"X": features} | {f"the {role}": values for role, values in beside.items()}
    indexes = {r: v.index for r, v in given.items() if isinstance(v, pd.Series | pd.DataFrame)}
    for (first, ours), (role, theirs) in combinations(indexes.items(), 2):
        if is_reordered(ours, theirs):
            raise InputError(
                f"The arrays have different indexes: {role} has the index of {first} in another "
                f"order. {ALIGN}"
            )


def is_reordered(ours: "pd.Index[Any]", theirs: "pd.Index[Any]") -> bool:
    if (len(ours), ours.nlevels) != (len(theirs), theirs.nlevels) or same_index(ours, theirs):
        return False
    return bool(ours.isin(theirs).all() and theirs.isin(ours).all())


def default_names(
    arrays: Mapping[str, Any], features: Any, *, bounds: bool = False
) -> dict[str, Any]:
    """Return a column name for each role's array, chosen so that no feature has it.

    Labels keep the names of their series or frame. With `bounds`, two are a survival's.
    """
    taken = set(columns_of(features))

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    names: dict[str, Any] = {role: free(role) for role in arrays}
    if _width(arrays.get("id")) > 1:
        raise InputError("An id of several parts needs columns in the table. Give their names.")
    outputs = _width(arrays.get("base_margin"))
    if outputs > 1:
        names["base_margin"] = [free(f"base_margin_{at}") for at in range(outputs)]
    labels = _width(arrays.get("label"))
    if labels > 1:
        taken.update(n for role in names.keys() - {"label"} for n in np.atleast_1d(names[role]))
        label_names = columns_of(arrays["label"]) or [f"label_{at}" for at in range(labels)]
        names["label"] = list(map(free, _BOUNDS if bounds and labels == 2 else label_names))
        return names
    own = name_of(arrays.get("label"))
    others = {name for role in names.keys() - {"label"} for name in np.atleast_1d(names[role])}
    if own and own not in taken | others and (taken or not re.fullmatch(_OF_ARRAYS, own)):
        names["label"] = own
    return names


def name_of(labels: Any) -> str | None:
    """Return the name of a series, or of a frame's only column, if that is text."""
    is_series = type(labels).__name__ == "Series"  # of pandas, Polars or Dask
    header = "column_names" if hasattr(labels, "column_names") else "columns"
    names = [labels.name] if is_series else list(getattr(labels, header, ()))
    return names[0] if len(names) == 1 and isinstance(names[0], str) else None


def _width(values: Any) -> int:
    """Return the number of columns of an array, a frame, a series or nested lists."""
    try:
        shape = values.shape if hasattr(values, "shape") else np.shape(values)
    except ValueError:
        raise InputError("The rows of an array beside the features differ in length.") from None
    return int(shape[1]) if len(shape) == 2 else 1


def _column(values: Any, at: int) -> Any:
    if hasattr(values, "iloc"):
        return values.iloc[:, at]
    return (values if hasattr(values, "rechunk") else np.asarray(values))[:, at]


def is_paired(table: Any) -> bool:
    """Return whether `table` is `(features, labels)`, or `(features, {role: array})`."""
    if not (isinstance(table, tuple) and len(table) == 2):
        return False
    return hasattr(table[0], "shape") or is_lazy_frame(table[0])


def unpaired(table: Any) -> tuple[Any, dict[str, Any]]:
    """Return any table's features, and the arrays beside them by role."""
    if not is_paired(table):
        return table, {}
    features, beside = table
    return features, dict(beside) if isinstance(beside, Mapping) else {"label": beside}


def joined(table: Any, data: Data, objective: str | None = None) -> Any:
    """Return a table as the readers take it. A pair is joined, with the column names of `data`."""
    features, beside = plain(*unpaired(table))
    if not is_paired(table):
        return features
    if "label" in beside:
        beside["label"] = survival.as_label(beside["label"], objective)
    columns = {}
    for role, values in beside.items():
        if role not in ROLES:
            raise InputError(f"{quoted(role)} cannot be an array.{suggest(str(role), ROLES)}")
        name = getattr(data, role)
        if name is None:
            raise InputError(f"There is an array for {role}, but the training data has no {role}.")
        if role == "id" and len(name) == 1:
            (name,) = name
        if isinstance(name, str):
            columns[name] = values
        elif _width(values) == len(name):
            # A frame with the same columns in another order is taken by name.
            header = columns_of(values)
            order = header if role == "label" and sorted(header) == sorted(name) else name
            columns |= {column: _column(values, at) for at, column in enumerate(order)}
        elif [column.rstrip("_") for column in name] == _BOUNDS:
            raise InputError("A survival label needs two values for each row: lower and upper.")
        else:
            raise InputError(f"{role} needs {len(name)} values for each row, one for each output.")
    return Joined(features, columns)
