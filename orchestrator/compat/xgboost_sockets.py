"""The sockets of XGBoost's tracker and ranks, on which it gives no handle.

We find them, put the tracker on a port that the user chose, and take the ranks' ports off the
network when all are on one machine. A worker's event loop imports this, so keep it light.
"""

import errno
import ipaddress
import json
import os
import re
import selectors
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

_GOODBYE_SECONDS = 10
"""How long ranks get to leave. One that finds its tracker gone retries, and holds its memory."""
HANDOVER_SECONDS = 3
"""That time on a port that the user chose, which the next attempt is waiting for."""
TRACKER_HOST, _TRACKER_PORT = "dmlc_tracker_uri", "dmlc_tracker_port"
_PORTS = re.compile(rb'\{"cmd":\d+,"error_port":[^{}]*\}$')
_RELEASE_SECONDS = 5.0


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
    sockets = set()
    for entry in psutil.Process().net_connections("tcp"):
        with suppress(OSError):
            if os.get_inheritable(entry.fd):
                sockets.add(NativeSocket(entry.fd, tuple(entry.laddr), tuple(entry.raddr) or None))
    return sockets


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, even on a port whose last connections still linger."""
    return socket.create_server((host, port), family=family_of(host), backlog=socket.SOMAXCONN)


class Tracker:
    """XGBoost's tracker, which introduces the ranks to each other. It runs in the scheduler."""

    def __init__(self, ranks: int, host: str, listener: socket.socket | None) -> None:
        """Start a tracker on the socket `listener`, or else on a port of its choice."""
        from xgboost.tracker import RabitTracker

        self._goodbye = HANDOVER_SECONDS if listener else _GOODBYE_SECONDS
        earlier = native_sockets() if listener else set()
        self._tracker = RabitTracker(ranks, host, sortby="task")
        if listener:
            # XGBoost binds without SO_REUSEADDR, so it could use a given port only once a minute.
            (native,) = (
                s for s in native_sockets() - earlier if s.local[0] == host and not s.remote
            )
            os.dup2(listener.fileno(), native.descriptor)
        self._tracker.start()
        self.arguments: dict[str, Any] = self._tracker.worker_args()
        """What a rank needs to join."""
        if listener:
            self.arguments[_TRACKER_PORT] = listener.getsockname()[1]

    def stop(self) -> None:
        """Stop the tracker in the background. Ranks that still wait for it then give up."""
        threading.Thread(target=self._free, daemon=True).start()

    def _free(self) -> None:
        # These raise XGBoostError if ranks never arrived, or never said goodbye.
        with suppress(ValueError):
            self._tracker.wait_for(self._goodbye)
        with suppress(ValueError):
            self._tracker.free()


@contextmanager
def on_loopback(tracker: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield what a rank should join with. It is `tracker` itself unless that is on loopback.

    A rank opens two ports on all interfaces (`collective/comm.cc`), and no setting changes that.
    Its peers call the first while the ranks meet. The second stays open to the end, and whoever
    calls it can make the process exit. The rank names both to the tracker, and waits for an answer.

    So it is given a relay in place of its tracker. That holds the message back until it has moved
    the first port to loopback and closed the second, which is before any peer has learnt of them.
    """
    host = tracker[TRACKER_HOST]
    if sys.platform != "linux" or not ipaddress.ip_address(host).is_loopback:
        yield tracker
        return
    loopback = "::1" if ":" in host else "127.0.0.1"
    with listen(loopback, 0) as listener:
        relay = _Relay(listener, (host, tracker[_TRACKER_PORT]))
        threading.Thread(target=relay.serve, daemon=True, name="orchestrator-relay").start()
        try:
            yield tracker | {TRACKER_HOST: loopback, _TRACKER_PORT: listener.getsockname()[1]}
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # closing it would not wake the relay


class _Relay:
    def __init__(self, listener: socket.socket, tracker: tuple[str, int]) -> None:
        self._listener, self._tracker = listener, tracker
        self._loopback: str = listener.getsockname()[0]
        self._heard: bytes | None = b""
        """What the rank has said so far, or None once it has named its ports."""
        self._kept = ExitStack()
        listener.setblocking(True)

    def serve(self) -> None:
        """Pass on the rank's calls, which come one at a time. It reports any that fails."""
        with self._kept, suppress(OSError):
            while True:
                rank, _ = self._listener.accept()
                with rank, suppress(OSError), socket.create_connection(self._tracker) as tracker:
                    self._pass_on(rank, tracker)

    def _pass_on(self, rank: socket.socket, tracker: socket.socket) -> None:
        with selectors.DefaultSelector() as selector:
            for source, target in ((rank, tracker), (tracker, rank)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, (source, target))
            while True:
                # The rank writes in small pieces, and each waits for the last to be acknowledged.
                rank.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                source, target = selector.select()[0][0].data
                piece = source.recv(4096)
                if not piece:
                    return
                if source is rank and self._heard is not None:
                    self._heard += piece
                    if named := _PORTS.search(self._heard):
                        self._heard = None
                        ports = json.loads(named[0])
                        self._confine(ports["port"], ports["error_port"])
                target.sendall(piece)

    def _confine(self, peers_port: int, error_port: int) -> None:
        descriptors = _stop_listening({peers_port, error_port})
        with socket.socket(family_of(self._loopback)) as for_peers:
            for_peers.setblocking(True)
            os.dup2(for_peers.fileno(), descriptors[peers_port])
            self._listen(for_peers, peers_port)
        # As it leaves, the rank calls its own error port, and fails if it is refused. Nothing that
        # is sent to this one is ever read.
        deaf = self._kept.enter_context(socket.socket(family_of(self._loopback)))
        self._listen(deaf, error_port)

    def _listen(self, listener: socket.socket, port: int) -> None:
        """Listen on a port, which may be taken until XGBoost's thread has closed its socket."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        while True:
            try:
                listener.bind((self._loopback, port))
                return listener.listen(socket.SOMAXCONN)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    raise
            time.sleep(0.001)


def _stop_listening(ports: set[int]) -> dict[int, int]:
    """Shut down the sockets that C code has on these ports of all interfaces. Return them by port.

    `native_sockets` would take milliseconds, in which the ports are open.
    """
    descriptors = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                # Told that it does not block, Python leaves the socket's mode as it is.
                native = socket.socket(-1, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, descriptor)
                try:
                    match native.getsockname():
                        case ("0.0.0.0" | "::", port, *_) if port in ports:
                            native.shutdown(socket.SHUT_RDWR)
                            descriptors[port] = descriptor
                finally:
                    native.detach()
    return descriptors
