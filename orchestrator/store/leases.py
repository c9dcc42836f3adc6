"""Leases, which keep jobs and gc out of each other's way with nothing but files.

Each side writes its own lease and then reads the other's, so at least one sees the other.
A job that sees gc waits for it. gc spares what the jobs that it sees may need.

A job's lease is a JSON file. That of gc is an empty file with the time in its name, which takes
no space, so gc works on a full disk. A lease that the store refuses to remove is overwritten with
`_ENDED`, so that nobody waits for it to expire.
"""

import math
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from orchestrator.errors import StoreError, is_outage
from orchestrator.records.base import Record, canonical_json
from orchestrator.store.folder import Folder

EXPIRY = 120.0
"""Seconds without renewal after which the holder is taken for dead."""
_RENEWAL, _PAUSE = 10.0, 0.2
_ENDED = b"ended"
SPILL = re.compile(r"[0-9a-f]{32}\.spill")
"""The name of a folder in tmp/, where a job keeps rows while it sorts them."""


class Claim(Record):
    holder: Literal["job", "gc"]
    renewed: float
    needs: list[str] | None = None
    """The names in the store that the job needs. None while it cannot tell, as when it ingests."""


class Lease:
    def __init__(self, store: Folder, holder: Literal["job", "gc"]) -> None:
        self._store, self._token = store, secrets.token_hex(16)
        self._name = f"leases/{self._token}.json"
        self._claim = Claim(holder=holder, renewed=time.time())
        self._lock = threading.Lock()
        self._lapsed = False
        self.refusal: StoreError | None = None
        """Why a file of this lease could not be removed, if one could not."""

    @property
    def has_lapsed(self) -> bool:
        """Whether others may have taken the holder for dead at some time."""
        return self._lapsed or time.time() - self._claim.renewed > EXPIRY

    def renew(self, needs: list[str] | None = None) -> None:
        """Renew the lease. Giving `needs` frees the rest of the store for gc."""
        with self._lock:
            now, self._lapsed = time.time(), self.has_lapsed
            claim = Claim(holder=self._claim.holder, renewed=now, needs=needs or self._claim.needs)
            if claim.holder == "job":
                self._store.write(self._name, canonical_json(claim.plain()))
            else:
                self._store.write(name := f"leases/{self._token}.{math.ceil(now)}.gc", b"")
                earlier, self._name = self._name, name
                if earlier != name:
                    self._end(earlier)
            self._claim = claim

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
            self._claim = self._claim.model_copy(update={"needs": None})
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


def claims(store: Folder) -> tuple[list[Claim], list[str]]:
    """Return the live claims, and the names of those that have expired."""
    live, expired = [], []
    for leaf in filter(re.compile(r"[0-9a-f]{32}\.").match, store.children("leases")):
        name, claim = f"leases/{leaf}", None
        if timed := re.fullmatch(r"\w+\.(\d{1,12})\.gc", leaf):
            # A file that has gone since the listing may have been renewed under another name.
            if store.read(name) != _ENDED:
                claim = Claim(holder="gc", renewed=float(timed[1]))
        elif (content := store.read(name)) is None:
            continue
        else:
            with suppress(ValueError):
                claim = Claim.model_validate_json(content)
        if claim and time.time() - claim.renewed <= EXPIRY:
            live.append(claim)
        else:
            expired.append(name)
    return live, expired


def new_spill() -> str:
    """Return the name of a new folder for a job's temporary rows."""
    return f"tmp/{secrets.token_hex(16)}.spill"


@contextmanager
def job_lease(store: Folder, notify: Callable[[str], None]) -> Iterator[Lease]:
    """Hold a job's lease, once no gc runs. A job that is alone clears what killed ones spilled."""
    lease = Lease(store, "job")
    with lease.held():
        # These are listed before the leases, so the job that wrote one is seen if it still runs.
        spills, waited = store.children("tmp"), 0
        while "gc" in (holders := [claim.holder for claim in claims(store)[0]]):
            if (waited := waited + 1) == 10:
                notify(f"Waiting for gc to finish in {store}.")
            time.sleep(_PAUSE)
        for name in filter(SPILL.fullmatch, spills) if holders == ["job"] else ():
            with suppress(StoreError):
                store.remove(f"tmp/{name}")
        yield lease
    if lease.refusal:
        notify(f"{lease.refusal} Temporary files stay in the store until gc can remove them.")
