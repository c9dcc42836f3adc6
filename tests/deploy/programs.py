"""Finding, starting and waiting for the programs that these tests need."""

import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def unavailable(reason):
    if os.environ.get("ORCHESTRATOR_REQUIRE_SERVICES"):
        pytest.fail(reason)
    pytest.skip(reason)


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        unavailable(f"not on PATH: {', '.join(missing)}")


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def call(*line, **options):
    return subprocess.run(
        list(map(str, line)), capture_output=True, text=True, timeout=120, **options
    )


def output(*line, **options):
    done = call(*line, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def running(line, log, **options):
    """A process that is killed afterwards, with its children."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            list(map(str, line)), stdout=file, stderr=file, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def eventually(look, what, seconds=120, pause=0.1):
    """The first thing that `look` finds. `what` describes it, and may be a function."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            pytest.fail(f"Gave up waiting for {what() if callable(what) else what}")
        time.sleep(pause)
    return found


def request(url, tls=None, **options):
    """The status and the body, or None and the reason if there is no answer."""
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    try:
        with direct.open(urllib.request.Request(url, **options), timeout=30) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError as error:
        return None, str(error)
