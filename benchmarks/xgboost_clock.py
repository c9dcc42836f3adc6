"""Adding up the time that the driver and the workers spend inside XGBoost's public calls."""

import threading
import time
from functools import wraps

from xgboost import Booster, DMatrix, QuantileDMatrix

CALLS = {
    Booster: ("boost", "predict", "inplace_predict", "save_raw", "load_model", "__getitem__"),
    DMatrix: ("__init__",),
    QuantileDMatrix: ("__init__",),
}
_lock = threading.Lock()
_open, _since, _seconds = 0, 0.0, 0.0


def _enter(calls):
    """Count calls in or out. Those that are nested, or run side by side, are timed once."""
    global _open, _since, _seconds
    with _lock:
        now = time.perf_counter()
        _open, _since, _seconds = _open + calls, now, _seconds + (now - _since) * (_open > 0)


def _timed(method):
    @wraps(method)
    def timed(*arguments, **options):
        _enter(1)
        try:
            return method(*arguments, **options)
        finally:
            _enter(-1)

    return timed


def _set(running):
    for kind, names in CALLS.items():
        for name in names:
            method = getattr(kind, name)
            setattr(kind, name, _timed(method) if running else method.__wrapped__)
    return _seconds


def share_in_xgboost(client, call):
    """Return how much of `call` is spent in XGBoost, which must be in one process at a time."""

    def everywhere(running):
        return _set(running) + sum(client.run(_set, running).values())

    before, began = everywhere(True), time.perf_counter()
    call()
    seconds = time.perf_counter() - began
    return (everywhere(False) - before) / seconds
