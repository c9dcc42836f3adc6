"""The driver's process, which lives as long as a notebook does, and what the tests have it do.

It reads pickled calls from stdin, and answers each with its result or its error.
"""

import io
import os
import pickle
import socket
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from subprocess import CompletedProcess

import fsspec
import psutil
from distributed import Client

from orchestrator.cli import main


def command(*arguments):
    """The command line's own entry point, without the cost of a new process."""
    sys.argv, code = ["orchestrator", *map(str, arguments)], 0
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main()
        except SystemExit as exit:
            code = exit.code
    return CompletedProcess(sys.argv, code, out.getvalue(), err.getvalue())


def train(*arguments, **options):
    """The manifest."""
    import orchestrator

    return orchestrator.train(*arguments, progress=False, **options).manifest


def files(method, *arguments):
    return getattr(fsspec.filesystem("s3", use_listings_cache=False), method)(*arguments)


def write(location, content):
    with fsspec.open(location, "wb") as file:
        file.write(content)


@cache
def _client(scheduler):
    return Client(scheduler, set_as_default=False, timeout=60)


def ask(scheduler, method, *arguments, **options):
    return getattr(_client(scheduler), method)(*arguments, **options)


def can_reach(host, port):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


def use_keys(key, secret):
    """On a worker."""
    os.environ.update(AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=secret)
    fsspec.get_filesystem_class("s3").clear_instance_cache()


def peers_of_ranks():
    """On a worker: the hosts that XGBoost, unlike Python, has a connection to."""
    links = psutil.Process().net_connections("tcp")
    live = (link for link in links if link.status == psutil.CONN_ESTABLISHED)
    return {link.raddr.ip for link in live if os.get_inheritable(link.fd)}


_SOUND = {}


def run_out_of_memory(wanted):
    """On a worker: whether XGBoost fails in the middle of the collective."""
    from xgboost.core import Booster, XGBoostError

    def fail(*_, **__):
        raise XGBoostError("std::bad_alloc")

    for name in ("boost", "update"):
        sound = _SOUND.setdefault(name, getattr(Booster, name))
        setattr(Booster, name, fail if wanted else sound)


def serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        function, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            answer = function(*arguments, **options)
        except Exception as error:
            answer = error
        answers.write(pickle.dumps(answer))
        answers.flush()
