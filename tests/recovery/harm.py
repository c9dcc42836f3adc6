"""Harming a run of the Python interface, on a cluster that is the user's own."""

import asyncio
import logging
import multiprocessing
import os
import sys
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster, Worker

import orchestrator
from benchmarks.faults import traps
from benchmarks.faults.drivers import until
from orchestrator.compat.multiprocess import spawning


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def train(bench, engine, place, events=None, **options):
    """The run that `bench.start` makes."""
    options = {"workers": 3, "threads": 1, "guarantee": engine} | options
    listener = False if events is None else events.append
    return orchestrator.train(
        workflow=bench.workflow,
        store=place / "store",
        out=place / "out",
        progress=listener,
        **options,
    )


def _work(address, name, port):
    async def serve():
        async with Worker(address, port=port, name=name, nthreads=1, memory_limit=0) as worker:
            await worker.finished()

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    asyncio.run(serve())


@contextmanager
def bare_cluster(workers):
    """A client of workers that nothing restarts, and a function that starts one more."""
    processes = []

    def add(port=None):
        arguments = (cluster.scheduler_address, str(len(processes)), port)
        processes.append(
            multiprocessing.get_context("forkserver").Process(None, _work, None, arguments)
        )
        with spawning(fork=True):
            processes[-1].start()

    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        try:
            for _ in range(workers):
                add()
            client.wait_for_workers(workers, timeout=60)
            yield client, add
        finally:
            for process in processes:
                process.kill()
                process.join()
                process.close()


def _lay(trap, journal, dask_worker):
    traps.lay(trap, journal, str(dask_worker.name))
    traps.checkpoint_by_rounds()


@contextmanager
def when_held(client, journal, trap, act):
    """During the block, call `act` with the id of the worker in the trap, and then let it go."""

    def watch():
        try:
            until(lambda: journal.entries("held") or journal.has_flag("released"), "the trap")
            return act(journal.entries("held")[0]["pid"])
        finally:
            journal.raise_flag("released")

    client.run(_lay, trap, journal)
    with traps.a_task_for_each_file(), ThreadPoolExecutor(1) as pool:
        acted = pool.submit(watch)
        try:
            yield acted
        finally:
            journal.raise_flag("released")
    acted.result()


def _ranks_running():
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    return sum(any(frame.name in ("_rank", "do_train") for frame in stack) for stack in stacks)


def ranks_left(client):
    """How many ranks each worker still runs, whether or not Dask has lost sight of them."""
    return +Counter(client.run(_ranks_running))


def reported_deadlocks(client):
    """How many ranks each worker has found deadlocked in XGBoost."""
    logs = [log for topic, log in client.get_events().items() if "deadlocks" in topic]
    return Counter(report["address"] for log in logs for _, report in log)


def wait_until_idle(client):
    """No task is left on the cluster, and no rank that could have been ended.

    A peer's death now and then deadlocks a rank inside XGBoost (see test_deadlock.py). Without a
    nanny that rank has to stay, and its worker has to report it.
    """
    until(lambda: ranks_left(client) == reported_deadlocks(client), "the ranks to stop")
    until(lambda: not client.cluster.scheduler.tasks, "the tasks to be forgotten")
