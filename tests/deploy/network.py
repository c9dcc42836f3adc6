"""Reaching into the pods' network, and what kube-proxy does there for a Service."""

import ctypes
import os
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

NETWORK = "10.3.0"
GATEWAY = f"{NETWORK}.1"
"""Where the tests' own requests come from, and where they offer their servers to the pods."""


def path_of(host):
    return f"/run/netns/{host.name}"


def _join(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):  # os.setns needs Python 3.12
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def inside(host):
    """The sockets that this thread opens during the block are those of `host`."""
    with open("/proc/thread-self/ns/net") as own, open(path_of(host)) as other:
        _join(other)
        try:
            yield
        finally:
            _join(own)


def _copy(source, sink):
    with suppress(OSError):
        while block := source.recv(2**16):
            sink.sendall(block)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64


@contextmanager
def forwarding(host, port, connect):
    """Join each connection to a port of `host` to the socket that `connect` returns."""

    def relay(near, *_):
        with suppress(OSError), connect() as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=_copy, args=[far, near], daemon=True)
            back.start()
            _copy(near, far)
            back.join()

    with inside(host):
        server = _Server(("", port), relay)
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
