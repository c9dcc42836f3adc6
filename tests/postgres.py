"""A real PostgreSQL server on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.minio import program

PASSWORD = "testsecret456"


@contextmanager
def postgres():
    """Yield the URL of a new server, with its password. It refuses to run as root."""
    programs = {name: os.path.realpath(program(name)) for name in ("initdb", "postgres")}
    user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:  # pytest's folders are for their owner alone
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, "nobody")
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **user}
        create = "-D data -U tester -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        subprocess.run([programs["initdb"], *create.split()], check=True, **options)
        # With these defaults, a client that trusts the server's settings misreads cells.
        odd = ["--extra_float_digits=-3", "--DateStyle=German", "--TimeZone=Asia/Tokyo"]
        line = [programs["postgres"], "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        server = subprocess.Popen([*line, "-F", *odd], stderr=subprocess.DEVNULL, **options)
        try:
            for _ in range(300):
                try:
                    psycopg.connect(url).close()
                    break
                except psycopg.OperationalError:
                    time.sleep(0.1)
            else:
                pytest.fail("postgres did not start")
            yield url
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()
