"""Cutting Dask tables, and the columns given beside them, into blocks of matching rows.

A frame's rows are those that its `compute()` gives. Selections from one frame, such as
`table[features]` and `table.label`, share each of its steps, and so do the parts of a split.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import dask
import numpy as np
import pandas as pd

from orchestrator.compat.dask_graphs import shuffled_otherwise, unordered_steps
from orchestrator.errors import InputError, quoted
from orchestrator.records.workflow import Use
from orchestrator.tables.readers.frames import FROM_ONE, Joined, unmasked

_task: Any = dask.delayed  # type: ignore[attr-defined]


def partitions(table: Any) -> list[Any]:
    """Return the blocks of whole rows, as delayed tables that `to_arrow` takes."""
    return partitions_of_all([table])[0]


def partitions_of_all(tables: Sequence[Any], use: Use | None = None) -> list[list[Any]]:
    """Return each table's blocks, to be computed in one graph."""
    use = use or Use()
    plans = tables if use.replays_release else _planned(tables, use)
    if len(tables) == 1 and not isinstance(tables[0], Joined):
        return [_blocks(plans[0], optimise=plans[0] is tables[0])]
    return [_paired(plan) if isinstance(plan, Joined) else _blocks(plan) for plan in plans]


def _planned(tables: Sequence[Any], use: Use) -> list[Any]:
    """Return the tables with their frames optimised. Dask did that when it made any array."""
    from orchestrator.compat import dask_plans  # it loads dask.dataframe

    parts = [[t.features, *t.columns.values()] if isinstance(t, Joined) else [t] for t in tables]
    frames = [[part for part in own if hasattr(part, "map_partitions")] for own in parts]
    plans = [plan for own in frames for plan in dask_plans.optimised(own)]
    if not use.replaying:
        plans = dask_plans.with_splits_checked([*chain(*frames)], plans)
    left, planned = iter(plans), []
    for table, own in zip(tables, parts, strict=True):
        first, *beside = (next(left) if hasattr(part, "map_partitions") else part for part in own)
        if isinstance(table, Joined):
            first = Joined(first, dict(zip(table.columns, beside, strict=True)))
        planned.append(first)
    return planned


def _blocks(values: Any, *, optimise: bool = False) -> list[Any]:
    """Only a collection that no other is computed with may be optimised, as that fuses steps."""
    if not hasattr(values, "columns") and values.ndim != 1:
        values = values.rechunk({1: -1})
    delayed = values.to_delayed(optimize_graph=optimise)
    return list(delayed.flat if isinstance(delayed, np.ndarray) else delayed)


def _paired(frame: Joined) -> list[Any]:
    blocks = _blocks(frame.features)
    sizes = getattr(frame.features, "chunks", [[np.nan]])[0]
    columns = {name: _cut(given, name, sizes, blocks) for name, given in frame.columns.items()}
    steps = unordered_steps(frame.features)
    apart = [
        name
        for name, given in frame.columns.items()
        if unordered_steps(given) != steps or shuffled_otherwise(frame.features, given)
    ]
    return [
        _task(Joined)(block, {name: cut[at] for name, cut in columns.items()}, apart, True)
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
    own = _blocks(values)
    if len(own) == len(blocks):
        return own
    pieces = _task(_recut, nout=len(blocks))(own, [_task(np.shape)(b) for b in blocks], name)
    return list(pieces)


def _recut(pieces: list[Any], shapes: list[tuple[int, ...]], name: str) -> list[Any]:
    """Cut a column's `pieces` anew, to the numbers of rows of the features' blocks."""
    indexed = isinstance(pieces[0], pd.Series | pd.DataFrame)
    whole: Any = pd.concat(pieces) if indexed else np.concatenate([*map(unmasked, pieces)])
    ends = np.cumsum([shape[0] for shape in shapes])
    if len(whole) != ends[-1]:
        raise InputError(
            f"The features have {ends[-1]:,} rows, but {quoted(name)} has {len(whole):,}. "
            f"{FROM_ONE}"
        )
    return [(whole.iloc if indexed else whole)[a:b] for a, b in zip([0, *ends], ends, strict=False)]
