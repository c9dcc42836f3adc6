"""The preload module that Dask runs in each worker of a cluster that we start."""

import os
import signal

from distributed import Worker


def dask_setup(worker: Worker) -> None:
    # A terminal sends Ctrl-C to the workers too. The driver alone acts on it, and stops them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # XGBoost's C++ greets each rank and laments each lost peer, whatever its verbosity.
    if not os.environ.get("ORCHESTRATOR_WORKER_LOGS"):
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
