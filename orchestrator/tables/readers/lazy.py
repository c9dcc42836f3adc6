"""Cutting a Dask table, and the columns given beside it, into blocks of matching rows.

Dask optimises each collection on its own, so `table[features]` and `table.label` would get
shuffles and partitions of their own. Their graphs are therefore taken unoptimised. They then share
every step of the table that they came from, and each step runs once.
"""

from typing import Any

import dask
import numpy as np
import pandas as pd

from orchestrator.compat.dask_graphs import unordered_steps
from orchestrator.errors import InputError, quoted
from orchestrator.tables.readers.frames import Joined

_task: Any = dask.delayed  # type: ignore[attr-defined]


def partitions(frame: Any, *, optimise: bool = True) -> list[Any]:
    """Return the blocks of whole rows, as delayed tables that `to_arrow` takes.

    Only a collection that no other is computed with may be optimised.
    """
    if not isinstance(frame, Joined):
        if not hasattr(frame, "columns") and frame.ndim != 1:
            frame = frame.rechunk({1: -1})
        delayed = frame.to_delayed(optimize_graph=optimise)
        return list(delayed.flat if isinstance(delayed, np.ndarray) else delayed)
    blocks = partitions(frame.features, optimise=False)
    sizes = getattr(frame.features, "chunks", [[np.nan]])[0]
    columns = {name: _cut(given, name, sizes, blocks) for name, given in frame.columns.items()}
    steps = unordered_steps(frame.features)
    apart = [name for name, given in frame.columns.items() if unordered_steps(given) != steps]
    return [
        _task(Joined)(block, {name: cut[at] for name, cut in columns.items()}, apart)
        for at, block in enumerate(blocks)
    ]


def _cut(values: Any, name: str, sizes: tuple[float, ...], blocks: list[Any]) -> list[Any]:
    """Cut a column into the same blocks as the features that it goes with."""
    known = not np.isnan(sizes).any()
    if not hasattr(values, "to_delayed"):
        if not known or len(values) != sum(sizes):
            raise InputError(
                f"{quoted(name)} should have the rows and the partitions of the features."
            )
        return list(np.split(np.asanyarray(values), np.cumsum(sizes[:-1], dtype=np.int64)))
    if known and hasattr(values, "rechunk") and values.shape[0] == sum(sizes):
        values = values.rechunk({0: sizes})
    own = partitions(values, optimise=False)
    if len(own) == len(blocks):
        return own
    pieces = _task(_recut, nout=len(blocks))(own, [_task(np.shape)(b) for b in blocks], name)
    return list(pieces)


def _recut(pieces: list[Any], shapes: list[tuple[int, ...]], name: str) -> list[Any]:
    """Cut a column's `pieces` anew, to the numbers of rows of the features' blocks."""
    indexed = isinstance(pieces[0], pd.Series | pd.DataFrame)
    whole: Any = pd.concat(pieces) if indexed else np.concatenate(pieces)
    ends = np.cumsum([shape[0] for shape in shapes])
    if len(whole) != ends[-1]:
        raise InputError(
            f"The features have {ends[-1]:,} rows, but {quoted(name)} has {len(whole):,}."
        )
    return [(whole.iloc if indexed else whole)[a:b] for a, b in zip([0, *ends], ends, strict=False)]
