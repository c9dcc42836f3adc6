"""The local cluster that a call leaves for the next one."""

import io
import logging
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from distributed import LocalCluster

import orchestrator
from benchmarks.faults.drivers import until
from orchestrator import InputError
from orchestrator.cluster.local import idle
from orchestrator.cluster.placement import Placement
from tests.generated import table

ONE = Placement(workers=1, threads=1)


def worker(placement=ONE):
    with idle.borrowed(placement) as client:
        (pid,) = client.run(os.getpid).values()
    return pid


def test_a_later_run_takes_the_worker_of_the_one_before(store):
    train = partial(orchestrator.train, features=["x"], rounds=2, store=store, progress=False)
    first, second = (train(table(rows), "value").manifest.provenance for rows in (200, 300))
    assert first.ranks[0].worker == second.ranks[0].worker


def test_other_settings_or_an_error_end_it(monkeypatch):
    first = worker()
    monkeypatch.setenv("AWS_PROFILE", "another")
    second = worker()
    assert not psutil.pid_exists(first)
    assert worker() == second
    with pytest.raises(InputError), idle.borrowed(ONE):
        raise InputError("refused")
    assert not psutil.pid_exists(second)


@pytest.mark.thorough
def test_a_change_during_a_call_or_a_new_folder_at_the_same_path_ends_it(monkeypatch, tmp_path):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with idle.borrowed(ONE):
        monkeypatch.setenv("AWS_PROFILE", "another")
    with idle.borrowed(ONE) as client:
        assert [*client.run(os.getenv, "AWS_PROFILE").values()] == ["another"]
    (tmp_path / "work").rmdir()
    (tmp_path / "work").mkdir()
    os.chdir(tmp_path / "work")
    with idle.borrowed(ONE) as client:
        assert [*client.run(os.getcwd).values()] == [os.getcwd()]


def test_a_daemonic_process_keeps_none(monkeypatch):
    # Only in idle's eyes: another test's cluster may hold the settings that allow children.
    daemonic = SimpleNamespace(current_process=lambda: SimpleNamespace(daemon=True))
    monkeypatch.setattr(idle, "multiprocessing", daemonic)
    assert not psutil.pid_exists(worker())


def test_dasks_log_is_left_as_it_was_when_a_users_cluster_outlives_it(monkeypatch):
    handler = logging.StreamHandler(io.StringIO())
    monkeypatch.setattr(logging.getLogger("distributed"), "handlers", [handler])
    worker()
    for name in ("distributed.scheduler", "mine"):
        handler.handle(logging.makeLogRecord({"name": name, "levelno": logging.ERROR, "msg": name}))
    assert handler.stream.getvalue() == "mine\n"
    with LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0"):
        idle.stop()
        assert handler.level == logging.WARNING
    assert (handler.level, handler.filters) == (logging.NOTSET, [])


@pytest.mark.thorough
def test_two_calls_at_once_have_a_cluster_each():
    first = worker()
    with idle.borrowed(ONE):
        second = worker()
    assert (worker(), psutil.pid_exists(second)) == (first, False)
    assert worker(Placement(workers=1, threads=2)) != first


@pytest.mark.thorough
def test_it_stops_when_its_time_is_up():
    pid = worker()
    idle._idle.timer.function()
    until(lambda: not psutil.pid_exists(pid), "the worker to end")


SCRIPT = """
import multiprocessing, os, signal, threading
import psutil

def doubled(number):
    return 2 * number

print("imported", __name__, flush=True)
if __name__ == "__main__":
    from orchestrator.cluster.local import idle
    from orchestrator.cluster.placement import Placement

    def worker():
        with idle.borrowed(Placement(workers=1)) as client:
            client.wait_for_workers(1)
            return client, *client.run(os.getpid).values()

    idle.SECONDS = 600
    client, first = worker()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(doubled, [2]), flush=True)
    before = set(client.nthreads())
    os.kill(first, signal.SIGKILL)
    while not set(client.nthreads()) - before:
        threading.Event().wait(0.05)
    second = worker()[1]
    if not os.fork():
        os._exit(0)
    print(psutil.pid_exists(second), worker()[1])
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_an_idle_cluster_is_in_no_programs_way(tmp_path):
    """The script's own child imports it, a new worker does not, and a fork ends the cluster."""
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    line = [sys.executable, "-W", "ignore::DeprecationWarning", script]
    done = subprocess.run(line, capture_output=True, text=True, timeout=240)
    *printed, last = done.stdout.split()
    assert printed == ["imported", "__main__", "imported", "__mp_main__", "4", "False"], done.stderr
    assert done.returncode == 0
    assert not psutil.pid_exists(int(last))
