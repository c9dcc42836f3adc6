"""Functions that a worker runs outside any task. Its event loop imports this, so keep it light."""

import asyncio
import pickle
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any, TypeVar

from orchestrator.compat import xgboost_sockets

T = TypeVar("T")

_probe_ports: dict[tuple[str, str], socket.socket] = {}
_PROBE_SECONDS = 600
"""A probe port is closed after this long, in case its driver has died."""


def in_thread(call: Callable[[], T]) -> Future[T]:
    """Start `call` in a daemon thread which, unlike a pool's, may hang without blocking exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True, name="orchestrator-wait").start()
    return outcome


async def call_pickled(call: bytes) -> Any:
    """Unpickle and make a call, both off the event loop: unpickling may import for seconds."""

    def run() -> Any:
        function, arguments = pickle.loads(call)
        return function(*arguments)

    return await asyncio.wrap_future(in_thread(run))


def load_module(name: str) -> None:
    import_module(name)


def _cause(error: OSError, seconds: float) -> str:
    silent = isinstance(error, TimeoutError)
    return f"no answer in {seconds:g} s" if silent else error.strerror or str(error)


def call_tracker(host: str, port: int, name: str, seconds: float) -> tuple[str, str | None]:
    """Call the tracker's stand-in `name`. Return the address that it sees, and any problem."""
    try:
        with socket.create_connection((host, port), seconds) as link, link.makefile("rb") as lines:
            greeting, _, address = lines.readline(200).decode(errors="replace").partition(" ")
    except OSError as error:
        return "", _cause(error, seconds)
    return address.strip(), None if greeting == name else "something else answers there"


def open_probe_port(name: str, tracker: str, *, dask_worker: Any) -> int:
    """Listen as a rank does, on any port and on all interfaces, and return the port."""
    listener = xgboost_sockets.listen("::" if ":" in tracker else "0.0.0.0", 0)
    _probe_ports[name, dask_worker.address] = listener
    asyncio.get_running_loop().call_later(_PROBE_SECONDS, listener.close)
    return int(listener.getsockname()[1])


def close_probe_port(name: str, *, dask_worker: Any) -> None:
    listener = _probe_ports.pop((name, dask_worker.address), None)
    if listener:
        listener.close()


def probe_ports(targets: list[tuple[str, int]], seconds: float) -> list[str | None]:
    """Connect to each host and port. Return why each cannot be reached, or None if it can."""

    def problem(target: tuple[str, int]) -> str | None:
        try:
            socket.create_connection(target, seconds).close()
        except OSError as error:
            return _cause(error, seconds)
        return None

    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(problem, targets))
