"""Reaching into Dask's workers and nannies: ending stuck work, and closing their HTTP servers."""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from dask.typing import Key
from distributed import LocalCluster, Nanny, Scheduler, Status, Worker, system
from tornado.iostream import IOStream

from orchestrator.compat.xgboost_sockets import family_of

_SOCKET_TABLES = {Path("/proc/net/tcp"): "", Path("/proc/net/tcp6"): "::ffff:"}
"""Linux's lists of sockets, each with what it puts before an IPv4 address."""
_ESTABLISHED = "01"
"""A socket that its process has closed has another state, and is listed as root's."""


def is_cancelled(worker: Worker, key: Key) -> bool:
    """Tell whether the client has given up a running task. Dask has no public way to ask."""
    task = worker.state.tasks.get(key)
    return task is None or task.state in ("cancelled", "resumed", "released", "forgotten")


async def kill_workers(cluster: LocalCluster) -> None:
    """Kill a local cluster's workers. Dask would wait for each that is busy or frozen."""
    nannies = [nanny for nanny in cluster.workers.values() if nanny.status == Status.running]
    for nanny in nannies:
        nanny.close_gracefully()  # or it would start another
        _kill(nanny)
    await asyncio.gather(*(nanny.close() for nanny in nannies), return_exceptions=True)


class ImpatientNanny(Nanny):
    """A nanny that kills a worker that freezes as it starts. Dask would wait for ever."""

    def __init__(self, *arguments: Any, patience: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._patience = patience

    async def instantiate(self) -> Status:
        loop = asyncio.get_running_loop()
        alarm = loop.call_later(self._patience, _kill, self)
        loop.call_soon(_look_often, self)  # its process has been made by then
        try:
            return await super().instantiate()
        finally:
            alarm.cancel()


def _look_often(nanny: Nanny) -> None:
    """Dask looks every 50 ms whether a worker has started, which takes about as long."""
    if nanny.process:
        nanny.process._init_msg_interval = 0.005


def _kill(nanny: Nanny) -> None:
    if nanny.pid:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(nanny.pid).kill()


def rank_order(name: str, address: str) -> str:
    """Return the key by which xgboost.dask's tracker sorts workers into ranks."""
    return f"[xgboost.dask-{name}]:{address}"


def machine_memory() -> int:
    """Return the least of the machine's memory, a container's limit and a ulimit."""
    return int(system.MEMORY_LIMIT)


def admit_only_this_user(node: Scheduler | Worker) -> None:
    """On Linux, have the node's HTTP server hang up on all but this process's user and root.

    Each node has one, with or without a dashboard. It asks for no key, and shows logs, call stacks
    and the errors of tasks. With jupyter-server-proxy, the scheduler's also forwards connections.
    """
    server = node.http_server
    serve = server.handle_stream

    def handle_stream(stream: IOStream, address: Any) -> None:
        if user_at(address, stream.socket.getsockname()) in (os.geteuid(), 0):
            serve(stream, address)
        else:
            stream.close()

    if sys.platform == "linux":
        vars(server)["handle_stream"] = handle_stream


def user_at(caller: tuple[str, int], called: tuple[str, int]) -> int | None:
    """Return the user who holds the `caller`'s end of an IPv4 connection within this machine."""
    for table, prefix in _SOCKET_TABLES.items():
        ends = [_as_in_socket_table(prefix + host, port) for host, port in (caller, called)]
        for line in table.read_text().splitlines() if table.exists() else []:
            fields = line.split()
            if fields[1:4] == [*ends, _ESTABLISHED]:
                return int(fields[7])
    return None


def _as_in_socket_table(host: str, port: int) -> str:
    words = memoryview(socket.inet_pton(family_of(host), host)).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
