"""Keeping XGBoost from hanging in a forked process."""

import os
from functools import cache, partial


@cache
def one_thread_after_fork() -> None:
    """From now on, give XGBoost one thread in a forked process. Its workers are not affected.

    GNU OpenMP keeps a pool of threads. A forked process has the pool but not the threads, and waits
    for them as soon as it loads a model. With one thread, OpenMP leaves the pool alone.
    """
    import xgboost

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(xgboost.set_config, nthread=1))
