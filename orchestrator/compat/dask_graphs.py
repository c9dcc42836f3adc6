"""What we read from a Dask collection's graph and metadata."""

from typing import Any


def empty_like(frame: Any) -> Any:
    """Return a Dask DataFrame with no rows, as pandas. Any other table is left as it is."""
    return getattr(frame, "_meta", frame)


def unordered_steps(values: Any) -> set[str]:
    """Name the shuffles behind `values` whose rows come in another order each time they run.

    Those are the ones that wait at a barrier. An array's rechunking does too, but keeps the order.
    """
    if not hasattr(values, "to_delayed"):
        return set()
    from dask.core import get_dependencies  # a Predictor does not load Dask

    graph = dict(values.__dask_graph__())
    barriers = {key for key in graph if "barrier-" in str(key)}
    after = (
        key for key in graph if barriers and not barriers.isdisjoint(get_dependencies(graph, key))
    )
    names = {str(key[0] if isinstance(key, tuple) else key) for key in after}
    return {name for name in names if not name.startswith("rechunk")}


def shuffled_otherwise(first: Any, second: Any) -> bool:
    """Tell whether two collections have shuffles of their own, into unequal numbers of blocks.

    Even a shuffle that repeats then leaves their rows in different orders.
    """
    if not hasattr(second, "to_delayed"):
        return False
    counts = {getattr(v, "numblocks", [v.npartitions])[0] for v in (first, second)}
    return len(counts) > 1 and _shuffles(first) != _shuffles(second)


def _shuffles(values: Any) -> set[str]:
    names = {str(key[0]) for key in values.__dask_graph__() if isinstance(key, tuple)}
    return {name for name in names if "taskshuffle-" in name}
