"""Keeping to the share of the cores that joblib gives each of its worker processes.

It tells OpenMP through the environment, and has no way to be asked. Fits that each took all cores
would spend their time waiting for one another's threads.
"""

import multiprocessing
import os


def share_of_cores() -> int | None:
    """Return this process's threads if it is a worker of joblib, as in `GridSearchCV(n_jobs=4)`."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    is_worker = multiprocessing.current_process().name.startswith("LokyProcess")
    return int(threads) if is_worker and threads.isdecimal() else None
