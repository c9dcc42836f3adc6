"""Telling from the text of an XGBoostError what caused it. The error carries nothing else."""

import re

import xgboost
from xgboost.core import XGBoostError

from orchestrator.errors import ClusterError, InputError, InternalError, OrchestratorError

_COLLECTIVE = re.compile(r"collective/|socket|[Tt]racker|[Cc]onnection|NCCL|[Aa]llreduce")
_TIMEOUT = re.compile(
    r"Poll timeout|Failed to receive the rank|NCCL (future )?timeout|Timeout, elapsed"
)
_NCCL_UNFIT = re.compile(
    r"Failed to load NCCL|NCCL version too old|running on same CUDA|[Oo]ut of memory"
    r"|NCCL failure: (invalid|internal)"
)
"""What another attempt would meet again, though it comes from the collective's code."""
_RESOURCES = re.compile(r"bad_alloc|[Oo]ut of memory|cuda[A-Z]\w+")
_REFUSAL = re.compile(
    r"not (yet )?(implemented|supported)|(doesn't|does not) support|Only the hist tree method"
    r"|can only be used with binary|binary relevance|[Rr]elevance degre|label must|Label must"
    r"|for Parameter |Invalid (Parameter format|Input)|value for \w+, value=|must be in interval"
)
"""What XGBoost says of settings and labels that it will not take. Other checks guard its state."""


def _message(error: Exception) -> str:
    return str(error).partition("Stack trace")[0]


def gist(error: Exception) -> str:
    """Return the message on one line, without times, source files and the stack."""
    words = re.sub(r"\[[\d:]+\] \S+:\d+: |(- )?\[\S+\|[\d:]+\]:", "", _message(error)).split()
    return " ".join(words)[:300].rstrip(".")


def is_from_collective(error: XGBoostError) -> bool:
    """Tell whether the error may mean no more than that a peer is lost, or late."""
    text = _message(error)
    return bool(_COLLECTIVE.search(text) or is_timeout(error)) and not _NCCL_UNFIT.search(text)


def is_from_nccl(error: Exception) -> bool:
    return "nccl" in _message(error).lower()


def is_timeout(error: XGBoostError) -> bool:
    return bool(_TIMEOUT.search(str(error)))


def explained(error: XGBoostError) -> OrchestratorError:
    """Return our error for one of XGBoost's. The input is blamed only for a known refusal."""
    if _RESOURCES.search(str(error)) or _NCCL_UNFIT.search(_message(error)):
        return ClusterError(f"XGBoost failed on a worker: {gist(error)}.")
    if _REFUSAL.search(_message(error)):
        return InputError(f"XGBoost refused the data or the settings: {gist(error)}.")
    return InternalError(
        f"A check inside XGBoost {xgboost.__version__} failed: {gist(error)}. "
        "This points to a bug in orchestrator or in XGBoost, and not to your input."
    )
