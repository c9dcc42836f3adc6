"""Labels and other columns given as arrays beside the features, as in `train(X, y)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.workflow import Data
from orchestrator.tables.readers.frames import Joined, columns_of

ROLES = ("label", "weight", "base_margin", "exposure", "group")
_BOUNDS = ["label_lower", "label_upper"]


def is_array(value: Any, role: str, table: Any = None) -> bool:
    """Return whether `value` holds a role's values, and not the names of columns of `table`."""
    if not isinstance(value, list | tuple):
        return getattr(value, "ndim", 0) > 0
    if not all(isinstance(item, str) for item in value):
        return True
    if len(value) <= 2 or role == "base_margin":
        return False
    if role != "label":
        return True
    repeats = len(set(value)) < len(value)  # a class occurs in many rows
    if not hasattr(table, "shape"):
        return repeats
    one_a_row = isinstance(table.shape[0], int) and table.shape[0] == len(value)
    return set(value).isdisjoint(columns_of(table)) or (repeats and one_a_row)


def default_names(
    arrays: Mapping[str, Any], features: Any, *, bounds: bool = False
) -> dict[str, Any]:
    """Return a column name for each role's array, chosen so that no feature has it.

    Several labels keep the names that their frame gives them. With `bounds`, two are a survival's.
    """
    taken = set(columns_of(features))

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    names: dict[str, Any] = {role: free(role) for role in arrays}
    outputs = _width(arrays.get("base_margin"))
    if outputs > 1:
        names["base_margin"] = [free(f"base_margin_{at}") for at in range(outputs)]
    labels = _width(arrays.get("label"))
    if labels > 1:
        taken.update(n for role in names.keys() - {"label"} for n in np.atleast_1d(names[role]))
        label_names = columns_of(arrays["label"]) or [f"label_{at}" for at in range(labels)]
        names["label"] = list(map(free, _BOUNDS if bounds and labels == 2 else label_names))
    return names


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
    return isinstance(table, tuple) and len(table) == 2 and hasattr(table[0], "shape")


def joined(table: Any, data: Data) -> Any:
    """Join a pair into one table, with the column names of `data`. Return other tables as is."""
    if not is_paired(table):
        return table
    features, beside = table
    columns = {}
    for role, values in (beside if isinstance(beside, Mapping) else {"label": beside}).items():
        if role not in ROLES:
            raise InputError(f"{quoted(role)} cannot be an array.{suggest(str(role), ROLES)}")
        name = getattr(data, role)
        if name is None:
            raise InputError(f"There is an array for {role}, but the training data has no {role}.")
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
