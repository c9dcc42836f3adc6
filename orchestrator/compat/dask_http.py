"""Keeping other users of the machine out of the HTTP servers of Dask's scheduler and workers.

Each has one, with or without a dashboard. They ask for no key, and show logs, call stacks and the
errors of tasks. With jupyter-server-proxy installed, the scheduler's also forwards connections.
"""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from distributed import Scheduler, Worker
from tornado.iostream import IOStream

from orchestrator.compat.sockets import family_of

_TABLES = {Path("/proc/net/tcp"): "", Path("/proc/net/tcp6"): "::ffff:"}
"""Linux's lists of sockets, each with what it puts before an IPv4 address."""
_ESTABLISHED = "01"
"""A socket that its process has closed has another state, and is listed as root's."""


def admit_only_this_user(node: Scheduler | Worker) -> None:
    """On Linux, have the node's HTTP server hang up on all but this process's user and root."""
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
    for table, prefix in _TABLES.items():
        wanted = [_listed(prefix + host, port) for host, port in (caller, called)]
        for line in table.read_text().splitlines() if table.exists() else []:
            fields = line.split()
            if fields[1:4] == [*wanted, _ESTABLISHED]:
                return int(fields[7])
    return None


def _listed(host: str, port: int) -> str:
    words = memoryview(socket.inet_pton(family_of(host), host)).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
