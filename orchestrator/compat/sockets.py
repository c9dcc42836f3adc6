"""The sockets that XGBoost opens. It gives no handle on them, and we need one."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Native:
    descriptor: int
    local: tuple[str, int]
    remote: tuple[str, int] | None
    """None if it listens."""

    def shut_down(self) -> None:
        """Whoever waits on it gets an error. Closing it is left to its owner."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.descriptor)) as copy:
            # The owner may have closed it by now, and the number may be another socket's.
            if copy.getsockname()[:2] == self.local:
                copy.shutdown(socket.SHUT_RDWR)


def native_sockets() -> set[Native]:
    """This process's TCP sockets, other than Python's, which a child would not inherit."""

    def found() -> Iterator[Native]:
        for entry in psutil.Process().net_connections("tcp"):
            with suppress(OSError):
                if os.get_inheritable(entry.fd):
                    yield Native(entry.fd, tuple(entry.laddr), tuple(entry.raddr) or None)

    return set(found())


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(host: str, port: int) -> socket.socket:
    """Also on a port whose last connections still linger."""
    return socket.create_server((host, port), family=family_of(host), backlog=socket.SOMAXCONN)
