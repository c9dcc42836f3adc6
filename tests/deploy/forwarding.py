"""What kube-proxy does for a Service: its declared ports, and no others, lead to a pod."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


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
def forwarding(address, target):
    def connect(near, *_):
        with suppress(OSError), socket.create_connection(target) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=_copy, args=[far, near], daemon=True)
            back.start()
            _copy(near, far)
            back.join()

    with _Server(address, connect) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
