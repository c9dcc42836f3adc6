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
from dask.dataframe.dask_expr import _expr

from orchestrator.compat.dask_graphs import unordered_steps

_BY_PARTITION = (_expr.Split, _expr.Sample, _expr.Partitions, _expr.Head, _expr.Tail)
"""The steps whose rows depend on where the partitions end."""
_SEE_PARTITIONS = (*_BY_PARTITION, _expr.MapPartitions, _expr.ResetIndex)
"""Those, and the steps through which later ones can depend on it."""


def optimised(selections: Sequence[Any]) -> list[Any]:
    """Optimise frames and series that have the same rows, if that could change the rows.

    Their steps are not fused, so that any which they share with other frames keep their keys.
    """
    exprs = [selection.expr for selection in selections]
    if not _has(_steps(exprs), _SEE_PARTITIONS):
        return list(selections)
    fork = _fork(exprs)
    if fork is None:
        return [selection.optimize(fuse=False) for selection in selections]
    later = _steps(exprs, down_to=fork)
    if _has(later, _BY_PARTITION) and not unordered_steps(new_collection(fork)):
        return [selection.optimize(fuse=False) for selection in selections]
    if not _has(_steps([fork]), _SEE_PARTITIONS):
        return list(selections)
    done = {fork._name: fork.optimize(fuse=False)}
    return [new_collection(_rebuilt(expr, done)) for expr in exprs]


def splits_anew(given: Sequence[Any], plans: Sequence[Any]) -> bool:
    """Tell whether `plans` take only some parts of a `random_split` that would not repeat.

    It draws other rows each time after a shuffle, or if it has no seed and the optimiser has made
    a copy of it. `given` are the frames before they were optimised.
    """
    originals = _steps([frame.expr for frame in given])
    steps = _steps([plan.expr for plan in plans])
    taken = defaultdict(set)
    for step in steps.values():
        if isinstance(step, _expr.SplitTake) and isinstance(step.frame, _expr.Split):
            taken[step.frame._name].add(step.i)
    for name, parts in taken.items():
        split = steps[name]
        if len(parts) < len(split.frac):
            seeded = isinstance(split.random_state, Integral) or name in originals
            if not seeded or unordered_steps(new_collection(split.frame)):
                return True
    return False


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


def _has(steps: dict[str, Any], kinds: tuple[type, ...]) -> bool:
    return any(isinstance(step, kinds) for step in steps.values())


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
