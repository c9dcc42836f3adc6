"""Tricks that shorten a command's start and end. `benchmarks.startup` measures each.

All of them change the whole process, so only the command line and the fork server use them.
"""

import gc
import sys

_USUAL_THRESHOLD = gc.get_threshold()[0]


def hide_sklearn() -> None:
    """Make scikit-learn look absent. XGBoost would import it, for estimators that we do not use."""
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]


def reveal_sklearn() -> None:
    if sys.modules.get("sklearn") is None:
        sys.modules.pop("sklearn", None)


def collect_rarely() -> None:
    """Keep the collector from searching the heap again and again while imports fill it."""
    gc.set_threshold(500_000)


def freeze_heap() -> None:
    """Hide all objects from the collector, which would search them at exit and after a fork.

    It then collects as often as it did at the start.
    """
    gc.freeze()
    gc.set_threshold(_USUAL_THRESHOLD)
