import threading
import time

import pytest

from orchestrator.store import leases
from orchestrator.store.folder import Folder
from orchestrator.store.leases import EXPIRY, Lease, job_lease, read_leases
from tests.recovery.stored import Clock


@pytest.fixture
def store(tmp_path):
    return Folder(str(tmp_path))


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(leases, "time", clock)
    return clock


@pytest.mark.parametrize("holder", ["job", "gc"])
def test_a_lease_is_seen_once_while_held_and_not_after_an_interrupt(store, clock, holder):
    def interrupted():
        lease = Lease(store, holder)
        with lease.held():
            clock.now += 5
            lease.renew()
            assert [(c.holder, c.renewed) for c in read_leases(store)[0]] == [(holder, clock.now)]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert store.children("leases") == []


@pytest.mark.parametrize("holder", ["job", "gc"])
def test_a_lease_expires_and_its_holder_never_forgets_that(store, clock, holder):
    lease = Lease(store, holder)
    lease.renew()
    clock.now += EXPIRY
    assert (len(read_leases(store)[0]), lease.has_lapsed) == (1, False)
    clock.now += 1
    assert read_leases(store) == ([], [f"leases/{store.children('leases')[0]}"])
    lease.renew()
    assert (len(read_leases(store)[0]), lease.has_lapsed) == (1, True)


def test_a_held_lease_renews_itself_and_keeps_its_needs(store, monkeypatch):
    monkeypatch.setattr(leases, "_RENEWAL", 0.01)
    lease = Lease(store, "job")
    with lease.held():
        lease.renew(["bins/a.json"])
        declared, deadline = time.time(), time.monotonic() + 10
        while (claim := read_leases(store)[0][0]).renewed <= declared:
            assert time.monotonic() < deadline
    assert claim.needs == ["bins/a.json"]


def test_a_damaged_lease_counts_as_expired(store):
    name = f"leases/{'a' * 32}.json"
    store.write(name, b'{"holder": "gc", "ren')
    assert read_leases(store) == ([], [name])


def test_a_job_waits_for_gc_and_says_so(store, monkeypatch):
    monkeypatch.setattr(leases, "_PAUSE", 0.001)
    told, working = threading.Event(), threading.Event()

    def job():
        with job_lease(store, lambda text: "Waiting for gc" in text and told.set()):
            working.set()

    with Lease(store, "gc").held():
        thread = threading.Thread(target=job)
        thread.start()
        assert told.wait(10)
        assert not working.is_set()
    thread.join(10)
    assert working.is_set()
