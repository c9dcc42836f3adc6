"""Finding the sockets that XGBoost has opened, since it gives no handle on them."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class NativeSocket:
    descriptor: int
    local: tuple[str, int]
    remote: tuple[str, int] | None
    """The peer's address, or None for a socket that listens."""

    def shut_down(self) -> None:
        """Give whoever waits on the socket an error. Closing it is left to its owner."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.descriptor)) as copy:
            # The owner may have closed it by now, and the number may be another socket's.
            if copy.getsockname()[:2] == self.local:
                copy.shutdown(socket.SHUT_RDWR)


def native_sockets() -> set[NativeSocket]:
    """Return the TCP sockets that C code has opened. Python's own are never inheritable."""
    found = set()
    for entry in psutil.Process().net_connections("tcp"):
        with suppress(OSError):
            if os.get_inheritable(entry.fd):
                found.add(NativeSocket(entry.fd, tuple(entry.laddr), tuple(entry.raddr) or None))
    return found


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, even on a port whose last connections still linger."""
    return socket.create_server((host, port), family=family_of(host), backlog=socket.SOMAXCONN)
