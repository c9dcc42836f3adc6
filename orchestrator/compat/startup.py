"""Tricks that shorten a command's start and end. `benchmarks.startup` measures each.

All of them change the whole process, so only the command line and the fork server use them.
"""

import gc
import sys


def hide_sklearn() -> None:
    """Make scikit-learn look absent. XGBoost would import it, for estimators that we do not use."""
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]


def reveal_sklearn() -> None:
    if sys.modules.get("sklearn") is None:
        sys.modules.pop("sklearn", None)


def freeze_heap() -> None:
    """Hide all objects from the collector, which would search them at exit and after a fork."""
    gc.freeze()
