"""Taking a rank's ports off the network, when all ranks are on the tracker's machine.

A rank opens two ports on all interfaces (`collective/comm.cc`), and no setting changes that. Its
peers call the first while the ranks meet. The second stays open to the end, and whoever calls it
can make the process exit. The rank then names both to the tracker, and waits for an answer.

So the rank is given a relay in place of its tracker. That holds the message back until it has moved
the first port to loopback and closed the second, which is before any peer has learnt of them.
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
from typing import Any

from orchestrator.compat.sockets import family_of, listen

TRACKER_HOST, _TRACKER_PORT = "dmlc_tracker_uri", "dmlc_tracker_port"
_PORTS = re.compile(rb'\{"cmd":\d+,"error_port":[^{}]*\}$')
_RELEASE_SECONDS = 5.0


@contextmanager
def on_loopback(tracker: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield what a rank should join with. It is `tracker` itself unless that is on loopback."""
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
                if not (piece := source.recv(4096)):
                    return
                if source is rank and self._heard is not None:
                    self._heard += piece
                    if named := _PORTS.search(self._heard):
                        self._heard, ports = None, json.loads(named[0])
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
    found = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                # Told that it does not block, Python leaves the socket's mode as it is.
                native = socket.socket(-1, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, descriptor)
                try:
                    match native.getsockname():
                        case ("0.0.0.0" | "::", port, *_) if port in ports:
                            native.shutdown(socket.SHUT_RDWR)
                            found[port] = descriptor
                finally:
                    native.detach()
    return found
