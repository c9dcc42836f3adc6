"""The preload module that Dask runs in each worker of a cluster that we start."""

import os
import signal

from distributed import Worker

from orchestrator.compat.dask_http import admit_only_this_user


def dask_setup(worker: Worker) -> None:
    admit_only_this_user(worker)
    # Between GPUs XGBoost uses NCCL, which would listen on an interface that faces the network.
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    # A terminal sends Ctrl-C to the workers too. The driver alone acts on it, and stops them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # XGBoost's C++ greets each rank and laments each lost peer, whatever its verbosity.
    if not os.environ.get("ORCHESTRATOR_WORKER_LOGS"):
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
