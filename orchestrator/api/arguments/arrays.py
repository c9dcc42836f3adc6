"""Labels and other columns given as arrays beside the features, as in `train(X, y)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.workflow import Data
from orchestrator.tables.readers.frames import Joined, columns_of

ROLES = ("label", "weight", "base_margin", "exposure", "group")
_BOUNDS = ["label_lower", "label_upper"]


def is_array(value: Any, role: str) -> bool:
    """Return whether `value` holds a role's values, and not the names of its columns."""
    if isinstance(value, list | tuple):
        too_many = len(value) > 2 and role != "base_margin"
        return too_many or not all(isinstance(item, str) for item in value)
    return getattr(value, "ndim", 0) > 0


def default_names(arrays: Mapping[str, Any], features: Any) -> dict[str, Any]:
    """Return a column name for each role's array, chosen so that no feature has it."""
    taken = set(columns_of(features))

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    names: dict[str, Any] = {role: free(role) for role in arrays}
    if _width(arrays.get("label")) == 2:
        names["label"] = list(map(free, _BOUNDS))
    if (outputs := _width(arrays.get("base_margin"))) > 1:
        names["base_margin"] = [free(f"base_margin_{at}") for at in range(outputs)]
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
        if (name := getattr(data, role)) is None:
            raise InputError(f"There is an array for {role}, but the training data has no {role}.")
        if isinstance(name, str):
            columns[name] = values
        elif _width(values) == len(name):
            columns |= {column: _column(values, at) for at, column in enumerate(name)}
        elif role == "label":
            raise InputError("A survival label needs two values for each row: lower and upper.")
        else:
            raise InputError(f"{role} needs {len(name)} values for each row, one for each output.")
    return Joined(features, columns)
