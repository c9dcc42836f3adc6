"""Adding up the time that the driver and the workers spend inside XGBoost's public calls."""

import threading
import time
from collections import Counter
from functools import wraps

from xgboost import Booster, DMatrix, QuantileDMatrix

from orchestrator.engines.portable import rank

CALLS = {
    Booster: ("boost", "predict", "inplace_predict", "save_raw", "load_model", "__getitem__"),
    DMatrix: ("__init__",),
    QuantileDMatrix: ("__init__",),
    rank: ("_train_rank",),  # not XGBoost's: this counts the ranks that share the process
}
_lock = threading.Lock()
_ranks, _calls = Counter(), Counter()
"""The ranks and the XGBoost calls that each thread has open."""
_since = _seconds = 0.0


def _count(opened, change):
    """Where ranks run side by side, a moment counts by the share of them that is in XGBoost."""
    global _since, _seconds
    with _lock:
        now, inside = time.perf_counter(), sum(map(bool, _calls.values()))
        _since, _seconds = now, _seconds + (now - _since) * inside / max(_ranks.total(), inside, 1)
        opened[threading.get_ident()] += change


def _timed(method, opened):
    @wraps(method)
    def timed(*arguments, **options):
        _count(opened, 1)
        try:
            return method(*arguments, **options)
        finally:
            _count(opened, -1)

    return timed


def _set(running):
    for kind, names in CALLS.items():
        for name in names:
            method, opened = getattr(kind, name), _ranks if kind is rank else _calls
            setattr(kind, name, _timed(method, opened) if running else method.__wrapped__)
    return _seconds


def share_in_xgboost(client, call):
    """Return how much of `call` is spent in XGBoost, which must be in one process at a time."""

    def everywhere(running):
        return _set(running) + sum(client.run(_set, running).values())

    before, began = everywhere(True), time.perf_counter()
    call()
    seconds = time.perf_counter() - began
    return (everywhere(False) - before) / seconds
