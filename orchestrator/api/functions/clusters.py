"""The functions that start and stop one local cluster for many calls."""

from typing import TYPE_CHECKING, Literal

from orchestrator.cluster.local import idle, persistent
from orchestrator.cluster.placement import Placement
from orchestrator.compat import ipython
from orchestrator.display.progress import listening
from orchestrator.records.wording import from_python

if TYPE_CHECKING:
    from distributed import Client


@from_python
def start_cluster(
    workers: int | None = None,
    *,
    threads: int | None = None,
    device: Literal["cpu", "cuda"] | None = None,
) -> "Client":
    """Start a cluster on this machine, in place of any that was started before.

    Every call that names no other uses it, until `stop_cluster` or the end of the program.
    No other program can join it.

    Parameters
    ----------
    workers
        How many worker processes. The default is 1, or one for each GPU.
    threads
        Threads for each worker. By default the cores are shared out.
    device
        "cpu" or "cuda". Later calls train on it.

    Returns
    -------
    distributed.Client
        The client of the new cluster.
    """
    from orchestrator.cluster.connect import announce_dashboard

    placement = Placement(workers=workers, threads=threads, device=device)
    with listening(ipython.in_notebook()) as listener:
        idle.stop()
        client = persistent.start(placement, listener)
        announce_dashboard(client, listener)
    return client


def stop_cluster() -> None:
    """Stop the cluster that `start_cluster` or an earlier call has left, if there is one."""
    idle.stop()
    persistent.stop()
