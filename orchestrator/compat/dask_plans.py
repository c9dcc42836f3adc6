"""Optimising lazy Dask frames so that each has the rows of its `compute()`, and they stay paired.

Dask's optimiser joins Parquet partitions, the more of them the fewer columns are read. A step such
as `random_split` draws by partition, so an unoptimised frame has other rows than `compute()` gives.
But selections from one table that are optimised apart get shuffles of their own. So we optimise
the table from which they fork, and leave the selections as they are. Dask has no public way to
look at a frame's steps.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from dask._collections import new_collection
from dask.dataframe.dask_expr import _expr, _shuffle

from orchestrator.compat.dask_graphs import unordered_steps
from orchestrator.errors import InputError

_BY_PARTITION = (_expr.Split, _expr.Sample, _expr.Partitions, _expr.Head, _expr.Tail)
"""The steps whose rows depend on where the partitions end."""
_SEE_PARTITIONS = (*_BY_PARTITION, _expr.MapPartitions, _expr.ResetIndex)
"""Those, and the steps through which later ones can depend on it."""
_SORTS = (_shuffle.SortIndexBlockwise, _shuffle.SortValuesBlockwise)
_SPLITS_ANEW = (
    "The Dask frame is a part of a random_split that draws other rows each time, as it follows a "
    "shuffle or has no random_state. The other parts would share rows with it. Give a "
    "random_state, and after a shuffle call persist() on the frame before the split."
)


def optimised(selections: Sequence[Any]) -> list[Any]:
    """Optimise frames and series that have the same rows, if that could change the rows.

    Their steps are not fused, so that any which they share with other frames keep their keys.
    """
    exprs = [selection.expr for selection in selections]
    if not _of_kind(_steps(exprs), _SEE_PARTITIONS):
        return list(selections)
    fork = _fork(exprs)
    if fork is None:
        return [selection.optimize(fuse=False) for selection in selections]
    own = [_steps([expr], down_to=fork) for expr in exprs]
    draws = any(_of_kind(steps, _BY_PARTITION) for steps in own)
    may_draw = all(_of_kind(steps, _expr.MapPartitions) for steps in own)
    if (draws or may_draw) and not _shuffles(fork):
        apart = [selection.optimize(fuse=False) for selection in selections]
        if draws or len({plan.npartitions for plan in apart}) == 1:
            return apart
    if not _of_kind(_steps([fork]), _SEE_PARTITIONS):
        return list(selections)
    done = {fork._name: fork.optimize(fuse=False)}
    return [new_collection(_rebuilt(expr, done)) for expr in exprs]


def with_splits_checked(given: Sequence[Any], plans: Sequence[Any]) -> list[Any]:
    """Refuse `plans` if they take only some parts of a `random_split` that would not repeat.

    It draws other rows each time if it has no seed and the optimiser has made a copy of it, or
    after a shuffle. A sort undoes a shuffle unless its keys tie, which the returned plans check as
    they run. `given` are the frames before they were optimised.
    """
    originals = _steps([frame.expr for frame in given])
    steps = _steps([plan.expr for plan in plans])
    taken = defaultdict(set)
    checked: dict[str, Any] = {}
    for part in _of_kind(steps, _expr.SplitTake):
        taken[part.frame._name].add(part.i)
    for split in _of_kind(steps, _expr.Split):
        if len(taken[split._name]) == len(split.frac):
            continue
        shuffles, sorts = _shuffles(split.frame), _of_kind(_steps([split.frame]), _SORTS)
        if not isinstance(split.random_state, Integral):
            if shuffles or split._name not in originals:
                raise InputError(_SPLITS_ANEW)
        elif shuffles.difference(*map(_shuffles, sorts)):
            raise InputError(_SPLITS_ANEW)
        checked |= {sort._name: _refusing_ties(sort) for sort in filter(_shuffles, sorts)}
    return [new_collection(_rebuilt(p.expr, checked)) for p in plans] if checked else list(plans)


def _refusing_ties(sort: Any) -> Any:
    by = sort.sort_kwargs["by"] if isinstance(sort, _shuffle.SortValuesBlockwise) else None
    return new_collection(sort).map_partitions(_without_ties, by, meta=sort._meta).expr


def _without_ties(rows: Any, by: Any) -> Any:
    if (rows.index if by is None else rows[by]).duplicated().any():
        raise InputError(_SPLITS_ANEW)
    return rows


def _shuffles(step: Any) -> set[str]:
    return unordered_steps(new_collection(step))


def _steps(exprs: Sequence[Any], down_to: Any = None) -> dict[str, Any]:
    """Return the steps behind `exprs` by name, without `down_to` and those that only it needs."""
    steps: dict[str, Any] = {}
    waiting = list(exprs)
    while waiting:
        step = waiting.pop()
        if step._name not in steps and (down_to is None or step._name != down_to._name):
            steps[step._name] = step
            waiting += step.dependencies()
    return steps


def _of_kind(steps: dict[str, Any], kinds: type | tuple[type, ...]) -> list[Any]:
    return [step for step in steps.values() if isinstance(step, kinds)]


def _fork(exprs: Sequence[Any]) -> Any:
    """Return the last table that all of `exprs` come from, and that none of them goes around."""
    first, *others = (_steps([expr]) for expr in exprs)
    shared = [s for name, s in first.items() if all(name in steps for steps in others)]
    for step in shared:
        if _steps([step]).keys().isdisjoint(_steps(exprs, down_to=step)):
            return step
    return None


def _rebuilt(step: Any, done: dict[str, Any]) -> Any:
    """Replace the steps in `done`. Dask's `substitute` would go down every path to them anew."""
    if step._name not in done:
        operands = [_rebuilt(o, done) if isinstance(o, _expr.Expr) else o for o in step.operands]
        same = all(map(operator.is_, operands, step.operands))
        done[step._name] = step if same else type(step)(*operands)
    return done[step._name]
