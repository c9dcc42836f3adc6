"""Drawing a round's columns by a keyed hash, alike under every XGBoost and C++ library."""

import hashlib
from collections.abc import Sequence

import numpy as np

from orchestrator.exact.arrays import I64
from orchestrator.exact.functions import log


def keyed_columns(
    seed: int, round: int, features: int, share: float, weights: Sequence[float] | None = None
) -> I64:
    """Return the features, ascending, that all trees of a round may use.

    There are as many as XGBoost draws for `colsample_bytree=share`. Each feature gets 8 bytes of
    one SHAKE-256 stream, as a uniform number u, and those with the least -log(u) / weight win.
    """
    count = max(int(np.float32(share) * np.float32(features)), 1)
    stream = hashlib.shake_256(f"columns {seed} {round}".encode()).digest(8 * features)
    uniform = ((np.frombuffer(stream, "<u8") >> np.uint64(12)) + 0.5) * 2.0**-52
    with np.errstate(divide="ignore", over="ignore"):
        waits = -log(uniform) / np.asarray(1.0 if weights is None else weights)
    return np.sort(np.argsort(waits, kind="stable")[:count]).astype(np.int64)
