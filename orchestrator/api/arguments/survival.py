"""scikit-survival's labels: records of whether the event was seen, and the time."""

from typing import Any

import numpy as np
import pandas as pd

from orchestrator.errors import InputError, quoted
from orchestrator.exact.arrays import F64, Array
from orchestrator.tables.readers.frames import columns_of, is_dask

_AFT, _COX = "survival:aft", "survival:cox"


def is_record(labels: Any) -> bool:
    """Tell whether `labels` is a NumPy or Dask array of records."""
    return bool(getattr(getattr(labels, "dtype", None), "names", None))


def as_records(labels: Any, objective: str | None) -> Any:
    """Return a survival's frame of an event flag and a time as records, and other labels as is."""
    if objective not in (_AFT, _COX) or is_record(labels) or len(columns_of(labels)) != 2:
        return labels
    frame = labels.to_pandas() if hasattr(labels, "to_pandas") else labels
    if list(map(pd.api.types.is_bool_dtype, frame.dtypes)).count(True) != 1:
        return labels
    if is_dask(frame):
        raise InputError(
            "The labels are a Dask frame of an event flag and a time. Give them as the columns "
            f"that the objective takes: for {_AFT} a lower and an upper bound, and for {_COX} a "
            "time that is negative if no event was seen."
        )
    fields = [series.to_numpy() for _, series in frame.items()]
    return np.rec.fromarrays(fields, names=columns_of(frame))


def as_label(labels: Any, objective: str | None) -> Any:
    """Convert records to what the objective takes: Cox's signed time, or AFT's two bounds."""
    labels = as_records(labels, objective)
    if not is_record(labels):
        return labels
    fields = labels.dtype.names
    events = [name for name in fields if labels.dtype[name].kind == "b"]
    times = [name for name in fields if labels.dtype[name].kind in "iuf"]
    listed = ", ".join(map(quoted, fields))
    if objective not in (_AFT, _COX):
        raise InputError(
            f"The label is a record array, of {listed}. For scikit-survival's (event, time), set "
            f"the objective to {_COX} or {_AFT}. Else pass one field, or a frame of several labels."
        )
    if (len(fields), len(events), len(times)) != (2, 1, 1):
        raise InputError(
            f"The label is a record array, of {listed}. It needs two fields: a boolean for whether "
            "the event was seen, and a number for the time."
        )
    seen, time = labels[events[0]], labels[times[0]].astype(np.float64)
    if hasattr(time, "map_blocks"):
        time = time.map_blocks(_checked, seen, times[0], dtype=np.float64)
    else:
        time = _checked(time, seen, times[0])
    if objective == _COX:
        return np.where(seen, time, -time)
    return np.stack([time, np.where(seen, time, np.inf)], axis=1)


def refuse_events_as_bounds(labels: Any, objective: str | None) -> None:
    """Refuse events written as 0 and 1 beside their times, which AFT would take for two bounds."""
    labels = as_records(labels, objective)
    if objective != _AFT or hasattr(labels, "to_delayed") or np.shape(labels)[1:] != (2,):
        return
    first, second = (set(pd.unique(column)) for column in np.asarray(labels).T)
    if first == {0, 1} and len(second) > 2 and np.inf not in second:
        raise InputError(
            "The first label is always 0 or 1, like an event beside its time, but two numbers are "
            f"the bounds of {_AFT}. Give a frame whose event column is boolean, with astype(bool). "
            "If they are bounds, add them to the table, and give train their names as the label."
        )


def _checked(time: F64, seen: Array, name: str) -> F64:
    """Refuse the times whose sign Cox would take for censoring, and masked cells."""
    if np.ma.is_masked(time) or np.ma.is_masked(seen):
        raise InputError("The label has masked values, but no label may be missing.")
    wrong = time[(time < 0) | (seen & (time == 0))]
    if len(wrong):
        raise InputError(
            f"The label's field {quoted(name)} has the time {wrong[0]:g}. A time cannot be "
            "negative, and an event's must be above 0."
        )
    return time
