"""A round on 3 hosts with a delay between them, beside xgboost.dask: `python -m benchmarks.hosts`.

The hosts are network namespaces on this machine, with no route to anything else. It needs root,
and Debian's iproute2, vde-switch and vde-wirefilter. Both sides use the same Dask workers.
"""

import argparse
import json
import os
import shutil
import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory

from benchmarks.generated import write_dense
from benchmarks.measure import hardware

HEAD, WORKERS, PORT = "10.1.0.1", ("10.1.0.11", "10.1.0.12", "10.1.0.13"), 8700
PROGRAMS = ("ip", "vde_switch", "wirefilter")
PATIENCE = 600
_QUIET_DASK = {
    "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",  # each host keeps its third of the rows
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
}


def watch(dask_worker):
    """On a worker: log when each round starts, and each collective call made from Python."""
    import xgboost

    def logged(owner, name, kind):
        def call(*arguments, **options):
            if xgboost.collective.is_distributed():  # the pilot's rounds do not count
                dask_worker.calls.append((kind, time.perf_counter()))
            return plain(*arguments, **options)

        plain = getattr(owner, name)
        setattr(owner, name, call)

    if not hasattr(dask_worker, "calls"):
        for name in ("boost", "update"):
            logged(xgboost.Booster, name, "round")
        for name in ("allreduce", "broadcast"):
            logged(xgboost.collective, name, "collective")
    dask_worker.calls = []


def round_trip():
    """On a worker: the milliseconds that a connection to the last host takes."""

    def once():
        began = time.perf_counter()
        socket.create_connection((WORKERS[-1], PORT), 10).close()
        return time.perf_counter() - began

    return 1e3 * median(once() for _ in range(9))


def _each_round(client, train, rounds):
    """Train, and return the milliseconds and the collective calls of each round but the last."""
    client.run(watch)
    train()
    logs = list(client.run(lambda dask_worker: dask_worker.calls).values())
    starts = [[at for at, (kind, _) in enumerate(log) if kind == "round"] for log in logs]
    if list(map(len, starts)) != [rounds] * len(WORKERS):
        raise RuntimeError(f"The hosts grew {list(map(len, starts))} rounds, not {rounds} each.")
    return [(1e3 * (logs[0][b][1] - logs[0][a][1]), b - a - 1) for a, b in pairwise(starts[0])]


def drive(options):
    """On the head: train in turns, and print the medians as JSON."""
    import dask.dataframe
    import pandas as pd
    import xgboost.dask
    from distributed import Client, wait

    import orchestrator

    params = {"objective": "binary:logistic", "max_depth": options.max_depth, "eta": 0.1}
    folder, rounds, ours, theirs = options.drive, options.rounds, [], []
    with Client(f"tcp://{HEAD}:8786", timeout=PATIENCE) as client:
        client.wait_for_workers(len(WORKERS), PATIENCE)
        addresses, files = sorted(client.nthreads()), sorted((folder / "rows").iterdir())
        parts = [
            client.submit(pd.read_parquet, file, workers=[address])
            for file, address in zip(files, addresses, strict=True)
        ]
        wait(parts)
        frame = dask.dataframe.from_delayed(parts)
        matrix = xgboost.dask.DaskQuantileDMatrix(
            client, frame.drop(columns="label"), frame["label"]
        )

        def train():
            with TemporaryDirectory(dir=folder) as store:
                placement = {"client": client, "workers": len(WORKERS), "store": store}
                orchestrator.train(
                    files, "label", params=params, rounds=rounds, progress=False, **placement
                )

        def train_peer():
            xgboost.dask.train(client, params, matrix, rounds)

        for _ in range(options.repeats):
            ours += _each_round(client, train, rounds)
            theirs += _each_round(client, train_peer, rounds)
        (trip,) = client.run(round_trip, workers=addresses[:1]).values()
    milliseconds, calls = map(median, zip(*ours, strict=True))
    print(json.dumps([trip, milliseconds, median(each for each, _ in theirs), calls]))


@contextmanager
def delayed(net, address, milliseconds):
    """Lead a host's link through a filter that holds each packet back, in both directions."""
    from benchmarks.faults.drivers import until

    number, switch = address.rpartition(".")[2], net.switch
    plug, bridge, near, far = (f"{name}-{number}" for name in ("rack", "own", "near", "far"))

    def start(*line):  # both programs run for as long as their stdin is open
        inside = ["ip", "netns", "exec", switch.name, *map(str, line)]
        process = stack.enter_context(Popen(inside, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL))
        stack.callback(process.kill)

    with ExitStack() as stack:
        hub = Path(stack.enter_context(TemporaryDirectory()), "hub")
        switch.ip(f"link add {bridge} up type bridge")
        stack.callback(switch.ip, f"link delete {bridge}")
        for tap, master in ((near, bridge), (far, "rack")):
            switch.ip(f"tuntap add {tap} mode tap")
            stack.callback(switch.ip, f"link delete {tap}")
            switch.ip(f"link set {tap} master {master} up")
        start("vde_switch", "--hub", "--tap", near, "--sock", hub)
        until((hub / "ctl").exists, "vde_switch", 30)
        start("wirefilter", "-v", f"{hub}:tap://{far}", "-d", milliseconds)
        until(lambda: "LOWER_UP" in switch.ip(f"link show {far}"), "wirefilter", 30)
        switch.ip(f"link set {plug} master {bridge}")
        stack.callback(switch.ip, f"link set {plug} master rack")
        yield


def _start_cluster(net):
    dask, head = (sys.executable, "-m", "dask"), net.host("head", rack=HEAD)
    head.start(*dask, "scheduler", "--host", HEAD, "--no-dashboard", env=_QUIET_DASK)
    for number, address in enumerate(WORKERS):
        net.host(f"worker-{number}", rack=address).start(
            *(*dask, "worker", f"tcp://{HEAD}:8786", "--host", address, "--worker-port", PORT),
            *("--nthreads", 1, "--memory-limit", 0, "--no-nanny", "--no-dashboard"),
            env=_QUIET_DASK | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": f"{PATIENCE}s"},
        )
    return head


def compare(options):
    from tests.hosts.namespaces import network  # it imports pytest, which no host needs

    print(f"{options.rows:,} x 28, depth {options.max_depth}, 3 hosts; {hardware()}\n")
    print("| Delay of a link, ms | Round trip | A round | xgboost.dask | Ratio | Our own calls |")
    print("|" + "--:|" * 6, flush=True)
    with TemporaryDirectory() as name, network(Path(name), "rack") as net:
        head = _start_cluster(net)
        write_dense(Path(name, "rows"), options.rows, len(WORKERS))
        line = (sys.executable, "-m", "benchmarks.hosts", *sys.argv[1:], "--drive", name)
        for delay in options.delays:
            with ExitStack() as stack:
                for address in WORKERS if delay else ():
                    stack.enter_context(delayed(net, address, delay))
                driver = head.start(*line, stdout=PIPE)
                printed, _ = driver.communicate(timeout=PATIENCE)
            if driver.returncode:
                sys.exit(head.log.read_text())
            trip, ours, theirs, calls = json.loads(printed.splitlines()[-1])
            cells = f"{trip:.1f} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {calls:g}"
            print(f"| {delay:g} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.hosts", description=__doc__)
    parser.add_argument("--rows", type=int, default=150_000)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--max-depth", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--delays", type=float, nargs="+", default=[0, 1, 5], help="0 leaves the filter out"
    )
    parser.add_argument("--drive", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        drive(options)
    elif os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        sys.exit(f"This needs root, and the programs {', '.join(PROGRAMS)}.")
    else:
        compare(options)


if __name__ == "__main__":
    main()
