"""What a worker does outside any task. Its event loop imports this, so it imports little."""

import asyncio
import pickle
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any, TypeVar

from orchestrator.compat import sockets

T = TypeVar("T")

_doors: dict[tuple[str, str], socket.socket] = {}
_DOOR_SECONDS = 600
"""After this long, the driver that had a door opened is taken for dead."""


def in_thread(call: Callable[[], T]) -> Future[T]:
    """Unlike a pool's, this thread can be left hanging: the process does not wait for it."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True, name="orchestrator-wait").start()
    return outcome


async def aside(call: bytes) -> Any:
    """Unpickling may import for seconds, so that too is kept off the event loop."""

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
    """This host's address as the tracker's stand-in `name` sees it, and else what went wrong."""
    try:
        with socket.create_connection((host, port), seconds) as link, link.makefile("rb") as lines:
            greeting, _, address = lines.readline(200).decode(errors="replace").partition(" ")
    except OSError as error:
        return "", _cause(error, seconds)
    return address.strip(), None if greeting == name else "something else answers there"


def open_door(name: str, tracker: str, *, dask_worker: Any) -> int:
    """Listen as a rank does: on any port, and on all interfaces. Returns the port."""
    door = sockets.listen("::" if ":" in tracker else "0.0.0.0", 0)
    _doors[name, dask_worker.address] = door
    asyncio.get_running_loop().call_later(_DOOR_SECONDS, door.close)
    return int(door.getsockname()[1])


def close_door(name: str, *, dask_worker: Any) -> None:
    if door := _doors.pop((name, dask_worker.address), None):
        door.close()


def knock(doors: list[tuple[str, int]], seconds: float) -> list[str | None]:
    """For each door, why it cannot be reached."""

    def problem(door: tuple[str, int]) -> str | None:
        try:
            socket.create_connection(door, seconds).close()
        except OSError as error:
            return _cause(error, seconds)
        return None

    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(problem, doors))
