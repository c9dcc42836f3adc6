"""Leases, which keep jobs and gc out of each other's way with nothing but files.

Each side writes its own lease and then reads the other's, so at least one sees the other.
A job that sees gc waits for it. gc spares what the jobs that it sees may need.

A job's lease is a JSON file. That of gc is an empty file with the time in its name, which takes
no space, so gc works on a full disk. A lease that the store refuses to remove is overwritten with
`_ENDED`, so that nobody waits for it to expire.
"""

import math
import random
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Literal

from orchestrator.errors import StoreError, is_outage
from orchestrator.records.base import Record, canonical_json
from orchestrator.store.folder import Folder

EXPIRY = 120.0
"""Seconds without renewal after which the holder is taken for dead."""
_RENEWAL = 10.0
_PAUSE = 0.2
_ENDED = b"ended"
SPILL = re.compile(r"[0-9a-f]{32}\.spill")
"""The name of a folder in tmp/, where a job keeps rows while it sorts them."""


class LeaseState(Record):
    holder: Literal["job", "gc"]
    renewed: float
    needs: list[str] | None = None
    """The names in the store that the job needs. None while it cannot tell, as when it ingests."""


class Lease:
    def __init__(self, store: Folder, holder: Literal["job", "gc"]) -> None:
        self._store = store
        self._token = secrets.token_hex(16)
        self._name = f"leases/{self._token}.json"
        self._state = LeaseState(holder=holder, renewed=time.time())
        self._lock = threading.Lock()
        self._lapsed = False
        self.refusal: StoreError | None = None
        """Why a file of this lease could not be removed, if one could not."""

    @property
    def has_lapsed(self) -> bool:
        """Whether others may have taken the holder for dead at some time."""
        return self._lapsed or time.time() - self._state.renewed > EXPIRY

    def renew(self, needs: list[str] | None = None) -> None:
        """Renew the lease. Giving `needs` frees the rest of the store for gc."""
        with self._lock:
            now = time.time()
            self._lapsed = self.has_lapsed
            state = LeaseState(
                holder=self._state.holder, renewed=now, needs=needs or self._state.needs
            )
            if state.holder == "job":
                self._store.write(self._name, canonical_json(state.plain()))
            else:
                name = f"leases/{self._token}.{math.ceil(now)}.gc"
                self._store.write(name, b"")
                earlier, self._name = self._name, name
                if earlier != name:
                    self._end(earlier)
            self._state = state

    def _end(self, name: str) -> None:
        try:
            self._store.remove(name)
        except StoreError as error:
            self.refusal = error
            if not is_outage(error):
                with suppress(StoreError):
                    self._store.write(name, _ENDED)

    def widen(self) -> None:
        """Claim the whole store again, for a job that will ingest and cannot tell its needs."""
        with self._lock:
            self._state = self._state.model_copy(update={"needs": None})
        self.renew()

    @contextmanager
    def held(self) -> Iterator[None]:
        ended = threading.Event()

        def keep_alive() -> None:
            while not ended.wait(_RENEWAL):
                with suppress(StoreError):
                    self.renew()

        self.renew()
        thread = threading.Thread(target=keep_alive, daemon=True, name="orchestrator-lease")
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._end(self._name)


def read_leases(store: Folder) -> tuple[list[LeaseState], list[str]]:
    """Return the live leases, and the names of those that have expired."""
    live, expired = [], []
    for leaf in filter(re.compile(r"[0-9a-f]{32}\.").match, store.children("leases")):
        name = f"leases/{leaf}"
        content = store.read(name)
        state = None
        if timed := re.fullmatch(r"\w+\.(\d{1,12})\.gc", leaf):
            # A file that has gone since the listing may have been renewed under another name.
            if content != _ENDED:
                state = LeaseState(holder="gc", renewed=float(timed[1]))
        elif content is None:
            continue
        else:
            with suppress(ValueError):
                state = LeaseState.model_validate_json(content)
        if state and time.time() - state.renewed <= EXPIRY:
            live.append(state)
        else:
            expired.append(name)
    return live, expired


def new_spill() -> str:
    """Return the name of a new folder for a job's temporary rows."""
    return f"tmp/{secrets.token_hex(16)}.spill"


def remove_spill(store: Folder, name: str) -> None:
    with suppress(StoreError):  # gc removes what is left
        store.remove(name)


@contextmanager
def sole_lease(store: Folder, notify: Callable[[str], None]) -> Iterator[Lease]:
    """Have the store to oneself. To a job this is gc, and to gc a job that may need anything.

    A job that waits for gc holds its lease, so this gives up its own while it waits.
    """
    for waited in count():
        if not read_leases(store)[0]:
            lease = Lease(store, "job")
            with lease.held(), Lease(store, "gc").held():
                if len(read_leases(store)[0]) <= 2:
                    yield lease
                    return
        if waited == 2:
            notify(
                f"Waiting for the jobs in {store} to end. One that was killed counts for "
                f"{EXPIRY:g} seconds."
            )
        time.sleep(random.uniform(1, 5) * _PAUSE)  # or two that wait might keep meeting


@contextmanager
def job_lease(store: Folder, notify: Callable[[str], None]) -> Iterator[Lease]:
    """Hold a job's lease, once no gc runs. A job that is alone clears what killed ones spilled."""
    lease = Lease(store, "job")
    with lease.held():
        # These are listed before the leases, so the job that wrote one is seen if it still runs.
        spills = store.children("tmp")
        waited = 0
        while "gc" in (holders := [state.holder for state in read_leases(store)[0]]):
            waited += 1
            if waited == 10:
                notify(f"Waiting for gc to finish in {store}.")
            time.sleep(_PAUSE)
        if holders == ["job"]:
            for name in filter(SPILL.fullmatch, spills):
                remove_spill(store, f"tmp/{name}")
        yield lease
    if lease.refusal:
        notify(f"{lease.refusal} Temporary files stay in the store until gc can remove them.")
