"""Ctrl-C, SIGTERM, a notebook's interrupt and a killed driver."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest
from distributed import MultiLock

from benchmarks.faults.drivers import PATIENCE, Driver, kill, until
from benchmarks.faults.traps import Trap
from orchestrator.cli import entry
from orchestrator.cluster.local.start import local_client
from orchestrator.cluster.placement import Placement
from orchestrator.compat.multiprocess import spawning
from tests.recovery.harm import bare_cluster, slow, train, wait_until_idle, when_held

ROUND_7 = Trap("boost", 7, "1")


@pytest.mark.parametrize(
    ("send", "number", "engine", "trap"),
    [
        (os.killpg, signal.SIGINT, "pinned", ROUND_7),
        (os.kill, signal.SIGTERM, "portable", Trap("spill")),
        slow(os.killpg, signal.SIGINT, "portable", ROUND_7),
        slow(os.killpg, signal.SIGTERM, "pinned", Trap("matrix")),
    ],
)
@pytest.mark.thorough
def test_a_signal_stops_the_command_without_waiting_for_the_workers(
    bench, send, number, engine, trap
):
    with bench.start(engine, place := bench.place(), trap=trap) as driver:
        driver.held()
        send(driver.pid, number)
        ending = driver.finish()  # nothing releases the worker, so waiting for it would hang
    assert ending.code == ending.summary["exit_code"] == 128 + number
    assert ending.stderr.endswith("Error: Stopped. The same command takes the work up again.\n")
    assert not list(place.glob("store/leases/*"))


class _Finaliser:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


def _awkward_main():
    def app(prog_name):
        if sys.argv[1] == "lost":
            _Finaliser()
        else:
            try:
                signal.raise_signal(signal.SIGTERM)
            except BaseException:
                if sys.argv[1] == "replaced":
                    raise ImportError("initialization failed") from None
                signal.raise_signal(signal.SIGTERM)
        for _ in range(100):
            time.sleep(0.1)

    entry.app = app
    entry.main()


@pytest.mark.parametrize(("fate", "code"), [("lost", 143), ("replaced", 143), ("repeated", -15)])
def test_a_signal_ends_the_command_whatever_becomes_of_its_exception(bench, fate, code):
    with Driver([fate], bench.folder, main=_awkward_main) as driver:
        assert driver.finish().code == code


def _interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def _assert_usable(client):
    wait_until_idle(client)
    lock = MultiLock(list(client.nthreads()), client)  # the one that xgboost.dask.train takes
    assert lock.acquire(timeout=PATIENCE)
    lock.release()


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("engine", [slow("portable"), "pinned"])
@pytest.mark.thorough
def test_an_interrupt_leaves_the_users_cluster_usable(bench, journal, tmp_path, engine):
    def interrupt_and_hold(_):
        _interrupt()
        return stopped.wait(PATIENCE)

    stopped = threading.Event()
    with bare_cluster(3) as (client, _):
        workers = client.nthreads()
        with when_held(client, journal, ROUND_7, interrupt_and_hold) as stopped_while_held:
            with pytest.raises(KeyboardInterrupt):
                train(bench, engine, tmp_path, client=client, rounds=1000)
            stopped.set()
        assert stopped_while_held.result()
        _assert_usable(client)
        assert client.nthreads() == workers
        assert len(journal.entries("boost")) < 3 * 100
        assert train(bench, engine, tmp_path, client=client).manifest.provenance.resumed_from >= 6
    bench.compare(engine, tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_a_killed_driver_leaves_the_users_cluster_usable(bench, journal, engine):
    with bare_cluster(3) as (client, _):
        arguments = ("--scheduler", client.scheduler.address, "--rounds", 1000)
        with (
            when_held(client, journal, ROUND_7, lambda _: kill(driver.pid)),
            bench.start(engine, place := bench.place(), *arguments) as driver,
        ):
            assert driver.finish().code == -signal.SIGKILL
        _assert_usable(client)
        assert len(journal.entries("boost")) < 3 * 100
        assert train(bench, engine, place, client=client).manifest.provenance.resumed_from >= 6
    bench.compare(engine, place / "out")


def test_a_killed_drivers_workers_exit(bench):
    with bench.start("portable", bench.place(), trap=Trap("spill")) as driver:
        driver.held()
        workers = {driver.worker(name) for name in "012"}
        assert workers < set(driver.processes())
        kill(driver.pid)
        until(lambda: not driver.processes(), "the workers to exit")


def _grandchildren():
    """A child that ends between two listings, such as git, must not count as one."""
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            found.update(child.children(recursive=True))
    return found


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("moment", ["start", slow("training")])
def test_an_interrupt_ends_the_workers_that_train_started(bench, tmp_path, events, moment):
    earlier = _grandchildren()
    reached = {
        "start": lambda: _grandchildren() - earlier,
        "training": lambda: any(getattr(event, "round", 0) for event in events),
    }
    watcher = threading.Thread(target=lambda: until(reached[moment], moment) and _interrupt())
    watcher.start()
    with pytest.raises(KeyboardInterrupt):
        train(bench, "portable", tmp_path, events, rounds=1000)
    watcher.join()
    assert not _grandchildren() - earlier


def test_an_interrupt_while_a_thread_starts_leaves_no_cluster_starting(monkeypatch):
    def start_and_interrupt(thread):
        start(thread)
        is_ours = threading.current_thread() is threading.main_thread()
        if is_ours and thread.name.startswith("ThreadPoolExecutor") and not interrupted:
            interrupted.append(thread)
            raise KeyboardInterrupt

    start, interrupted, earlier = threading.Thread.start, [], _grandchildren()
    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with spawning(fork=True):  # as while another cluster runs
        with pytest.raises(KeyboardInterrupt), local_client(Placement(workers=1)):
            pass
        interrupted[0].join()
    assert not _grandchildren() - earlier
