"""A proxy on loopback in front of MinIO, which can answer as an S3 in trouble does."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STATUSES = {"InternalError": 500, "ServiceUnavailable": 503, "SlowDown": 503}
STATUSES |= {"BadGateway": 502, "AccessDenied": 403, "UnheardOf": 400}
HANG_UP = "hang up"
"""In place of an error code: close the connection without an answer."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may be killed
            super().handle()

    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        code = self.server.fault(self.command, self.path) if len(body) == length else HANG_UP
        if code == HANG_UP:
            self.close_connection = True
        elif code:
            text = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            self._answer(STATUSES[code], {"Content-Length": len(text)}, text)
        else:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            with closing(HTTPConnection(self.server.target)) as connection:
                connection.request(self.command, self.path, body, headers)
                answer = connection.getresponse()
                content, headers = answer.read(), dict(answer.getheaders())
            if headers.pop("Transfer-Encoding", None):
                headers["Content-Length"] = len(content)
            self._answer(answer.status, headers, content)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


def no_fault(method, path):
    return None


@contextmanager
def s3_proxy(minio):
    """Yield the proxy. Its `fault` is given each request, and may return an error code for it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        server.target = minio.environment["AWS_ENDPOINT_URL"].removeprefix("http://")
        server.url, server.fault = f"http://127.0.0.1:{server.server_port}", no_fault
        server.environment = minio.environment | {"AWS_ENDPOINT_URL": server.url}
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
