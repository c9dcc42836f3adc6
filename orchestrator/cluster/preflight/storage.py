"""Checking that each worker sees the store and the sources that the driver sees."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import fsspec

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.on_worker import in_thread
from orchestrator.errors import ClusterError, StoreError, first_line
from orchestrator.records.locations import parent, without_secrets
from orchestrator.store.store import MARKER, Store
from orchestrator.tables.readers.parts import Part

T = TypeVar("T")

_ANSWER_SECONDS = 20.0
"""The longest wait for storage. A client library would retry a silent server for many minutes."""
_FOLDERS = 8


def _timeout(cluster: Cluster) -> float:
    return min(cluster.placement.worker_timeout, _ANSWER_SECONDS)


def _attempt(look: Callable[[], T], location: str, seconds: float) -> T | str:
    """Return what `look` returns within `seconds`, or else a text that says what went wrong."""
    with suppress(Exception):  # importing a file system is no part of the wait
        fsspec.get_filesystem_class(fsspec.utils.get_protocol(location))
    looking = in_thread(look)
    try:
        return looking.result(seconds)
    except FileNotFoundError:
        return "it is not there"
    except Exception as error:  # every file system has its own errors
        if not looking.done():
            return f"no answer in {seconds:g} s"
        cause = error.__context__ if error.__suppress_context__ and error.__context__ else error
        return without_secrets(getattr(cause, "strerror", None) or first_line(cause))


def _leases(store: Store) -> set[str]:
    with suppress(StoreError):  # a replay may be allowed to read, but not to list
        return set(store.children("leases"))
    return set()


def _look_at_store(store: Store, with_leases: bool, seconds: float) -> list[str] | str:
    def look() -> list[str]:
        if store.read(MARKER) is None:
            raise FileNotFoundError
        return store.children("leases") if with_leases else []

    return _attempt(look, store.location, seconds)


def check_store(cluster: Cluster, addresses: list[str], store: Store) -> None:
    """Raise unless each worker sees the store. Leases tell it from an older one at that path."""
    before = _leases(store)
    found = cluster.ask(addresses, _look_at_store, store, bool(before), _timeout(cluster))
    lasting = before and before & _leases(store)
    for address, seen in zip(addresses, found, strict=True):
        if isinstance(seen, list) and lasting and lasting.isdisjoint(seen):
            seen = "it has another store under that path"
        if isinstance(seen, str):
            raise ClusterError(
                f"Worker {address} cannot see the store {store}: {seen}. Set the store to a "
                "place that the driver and all workers share, and give each of them access."
            )


def _sizes(parts: list[Part], seconds: float) -> list[int | str]:
    """Return each file's size, up to the first that cannot be read, for which return the reason."""

    def size(location: str) -> int:
        system, path = fsspec.url_to_fs(location, use_listings_cache=False)
        if found := system.size(path):
            with system.open(path, "rb", cache_type="none") as file:
                file.read(1)  # who may list need not be allowed to read
        return found or 0

    found: list[int | str] = []
    for part in parts:
        found.append(_attempt(partial(size, part.location), part.location, seconds))
        if isinstance(found[-1], str):
            break
    return found


def check_sources(cluster: Cluster, parts: Sequence[Part]) -> None:
    """Raise unless each worker sees a sample of the files, one per folder, as the driver does."""
    if cluster.is_ours:
        return
    files = list({parent(part.name): part for part in parts}.values())
    files = files[:: -(-len(files) // _FOLDERS)]
    ours = _sizes(files, _timeout(cluster))
    if isinstance(ours[-1], str):  # no worker is at fault, and reading the file will say what is
        return
    addresses = [worker.address for worker in cluster.workers()]
    found = cluster.ask(addresses, _sizes, files, _timeout(cluster))
    for address, sizes in zip(addresses, found, strict=True):
        for part, size, seen in zip(files, ours, sizes, strict=False):
            if seen != size:
                problem = seen if isinstance(seen, str) else f"it has {seen:,} bytes, not {size:,}"
                raise ClusterError(
                    f"Worker {address} cannot read {part.name} as the driver does: {problem}. "
                    "Put the data in a place that all workers share, and give each of them access."
                )
