"""Which XGBoost releases are supported, and how the installed one differs from the others."""

import re

import xgboost

from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice

OLDEST, NEWEST = (3, 2), (3, 5)
"""The minor releases that the tests run on. pyproject.toml states the same range."""


def minor_release(version: str) -> tuple[int, ...]:
    """Return (3, 5) for "3.5.0", and for "3.5.0rc1" too."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


INSTALLED = minor_release(xgboost.__version__)

SAMPLER_KEEPS_STATE = INSTALLED < (3, 3)
"""Whether the column sampler is seeded once for each updater, and not in each round."""
READS_NON_ASCII_SINCE = (3, 4)
MISREADS_NON_ASCII = INSTALLED < READS_NON_ASCII_SINCE
"""Whether non-ASCII categories of a pandas frame are cut at the wrong bytes."""
SLICES_DROP_CATEGORIES = INSTALLED < (3, 4) or xgboost.__version__ == "3.4.0"
"""Whether `booster[a:b]` forgets what the codes of its categories stand for."""
_SINCE = {"reg:expectileerror": (3, 3), "reg:squaredlog1perror": (3, 5)}
LACKED_OBJECTIVES = {name: f"{a}.{b}" for name, (a, b) in _SINCE.items() if (a, b) > INSTALLED}
"""The objectives that only later releases have, with the first such release."""
OBJECTIVES_NEEDING_STAND_IN = ("reg:quantileerror", "reg:expectileerror", "reg:absoluteerror")
"""The objectives under whose names XGBoost cannot grow trees from our gradients alone.

The first two want labels in every matrix. Before 3.4, the first and last also refit each leaf.
"""
PLAIN_OBJECTIVE = "reg:squarederror"
"""The objective under which every release leaves margins and leaves as they are."""
UNSCALED_OBJECTIVES = ("reg:squarederror", "reg:gamma") if INSTALLED >= (3, 5) else ()
"""The objectives that once applied `scale_pos_weight`, and in this release ignore it."""
CACHES_OFFSET_MARGINS = INSTALLED < (3, 5)
"""Whether the prediction cache also serves a matrix that has a `base_margin`."""


def lack_of(objective: str, work: str) -> InputError:
    """Return the error for `work` that needs one of the `LACKED_OBJECTIVES` in XGBoost itself."""
    return InputError(
        f"{work} with {objective} needs XGBoost {LACKED_OBJECTIVES[objective]} or later, and so "
        f"Python 3.12 or later. This is {xgboost.__version__}, on which a portable run trains it."
    )


def warn_if_untested(listener: Listener) -> None:
    if not OLDEST <= minor_release(xgboost.__version__) <= NEWEST:
        oldest, newest = (".".join(map(str, release)) for release in (OLDEST, NEWEST))
        warning = (
            f"XGBoost {xgboost.__version__} is not supported: this release is tested with {oldest} "
            f"to {newest}. Work may fail, or not replay. Install 'xgboost=={newest}.*', or upgrade "
            "orchestrator."
        )
        listener(Notice(warning))


def is_mended(version: str) -> bool:
    """Tell whether a release's GPU enforces interaction constraints and sketches weights exactly.

    Before 3.5, `Query` in tree/constraints.cu returns one buffer for all nodes of a batch, and
    `SortByWeight` in common/hist_util.cu adds floats in a scan whose order is not fixed. Both are
    known from XGBoost's source, and not from a run.
    """
    return minor_release(version) >= (3, 5)
