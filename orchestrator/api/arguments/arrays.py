"""Labels and other columns given as arrays beside the features, as in `train(X, y)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.workflow import Data
from orchestrator.tables.readers.frames import Joined

ROLES = ("label", "weight", "base_margin", "exposure", "group")
_BOUNDS = ["label_lower", "label_upper"]


def is_array(value: Any) -> bool:
    """Return whether `value` holds values, and is not a column's name or a survival label's two."""
    if isinstance(value, list | tuple):
        return len(value) > 2 or not all(isinstance(item, str) for item in value)
    return getattr(value, "ndim", 0) > 0


def default_names(arrays: Mapping[str, Any], features: Any) -> dict[str, Any]:
    """Return a column name for each role's array, chosen so that no feature has it."""
    columns = features.column_names if isinstance(features, pa.Table | pa.RecordBatch) else None
    taken = set(map(str, columns or getattr(features, "columns", ())))

    def free(name: str) -> str:
        return free(f"{name}_") if name in taken else name

    names: dict[str, Any] = {role: free(role) for role in arrays}
    if "label" in arrays and _has_two_columns(arrays["label"]):
        names["label"] = list(map(free, _BOUNDS))
    return names


def _has_two_columns(label: Any) -> bool:
    shape = label.shape if hasattr(label, "shape") else np.shape(label)
    return len(shape) == 2 and shape[1] == 2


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
        elif _has_two_columns(values):
            both = values if hasattr(values, "rechunk") else np.asarray(values)
            columns |= {name[0]: both[:, 0], name[1]: both[:, 1]}
        else:
            raise InputError("A survival label needs two values for each row: lower and upper.")
    return Joined(features, columns)
