"""Tricks that shorten a command's start and end. `benchmarks.startup` measures the main ones.

All of them change the whole process, so only the command line and the fork server use them.
"""

import gc
import os
import sys
from functools import cache

_USUAL_THRESHOLD = gc.get_threshold()[0]


def hide_sklearn() -> None:
    """Make scikit-learn look absent. XGBoost would import it, for estimators that we do not use."""
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]


def reveal_sklearn() -> None:
    if sys.modules.get("sklearn") is None:
        sys.modules.pop("sklearn", None)


def let_blas_sleep() -> None:
    """Have the threads that OpenBLAS starts with NumPy sleep at once. They would spin for 0.1 s."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def list_plugins_once() -> None:
    """Read the packages' entry points once. Dask, fsspec, zarr and others each read them all."""
    from importlib import metadata

    read = metadata.entry_points
    on_path = cache(lambda *path: read())
    vars(metadata)["entry_points"] = lambda **wanted: on_path(*sys.path).select(**wanted)


def collect_rarely() -> None:
    """Keep the collector from searching the heap again and again while imports fill it."""
    gc.set_threshold(500_000)


def freeze_heap() -> None:
    """Hide all objects from the collector, which would search them at exit and after a fork.

    It then collects as often as it did at the start.
    """
    gc.freeze()
    gc.set_threshold(_USUAL_THRESHOLD)
