"""What each worker of a local cluster loads as it starts: its settings, and the cluster's key."""

import os
import signal
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Security, Worker

from orchestrator.compat.dask_streams import make_prompt
from orchestrator.compat.dask_workers import admit_only_this_user

_loaded: WeakKeyDictionary[Security, dict[str, dict[str, Any]]] = WeakKeyDictionary()
"""By key and role. They are kept apart from the key, which is pickled for the workers."""


def dask_setup(worker: Worker) -> None:
    admit_only_this_user(worker)
    make_prompt(worker)
    # Between GPUs XGBoost uses NCCL, which would listen on an interface that faces the network.
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    # A terminal sends Ctrl-C to the workers too. The driver alone acts on it, and stops them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # XGBoost's C++ greets each rank and laments each lost peer, whatever its verbosity.
    if not os.environ.get("ORCHESTRATOR_WORKER_LOGS"):
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)


class ClusterKey(Security):
    """A key that each process loads once.

    Dask loads one through a temporary file for each new client, which fails on a full disk.
    """

    def get_connection_args(self, role: str) -> dict[str, Any]:
        by_role = _loaded.setdefault(self, {})
        if role not in by_role:
            by_role[role] = Security.get_connection_args(self, role)
        return dict(by_role[role])
