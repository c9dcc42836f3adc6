"""A cluster of stock Dask processes, its S3 server, and a laptop that drives it.

    office  10.2.0.x    laptop (9)    scheduler (1)    storage (2)
    rack    10.1.0.x                  scheduler (1)    storage (2)    workers (11 and up)

Nothing is routed between the two. The scheduler listens on both, and takes itself for 10.2.0.1,
which no worker can reach. The laptop and every other worker call it through a forwarded port.
"""

import json
import pickle
import select
import sys
import time
from contextlib import contextmanager
from functools import partial
from itertools import count
from subprocess import PIPE

from benchmarks.faults.drivers import until
from tests.hosts import laptop
from tests.hosts.namespaces import network
from tests.minio import client_environment, program, server_environment

SCHEDULER = "tcp://10.2.0.1:18786"
FEW_ROWS = "s3://bucket/few.csv"
PATIENCE = 120
_CALM = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
}
"""Dask's watchers would take much of a small machine that runs so many processes."""


class Site:
    def __init__(self, net):
        self._network, self._numbers, self.disk = net, count(11), net.disk
        self.workers = []
        self.storage = net.host("storage", rack="10.1.0.2", office="10.2.0.2")
        line = (program("minio"), "server", "data", "--address", ":9000", "--quiet")
        self.storage.start(*line, env=server_environment(net.disk))
        self.scheduler = net.host("scheduler", rack="10.1.0.1", office="10.2.0.1")
        self.scheduler.ip("route add default dev office")
        self.scheduler.start(
            *(sys.executable, "-m", "dask", "scheduler", "--host", "0.0.0.0", "--no-dashboard"),
            env=_CALM | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"},
        )
        self.scheduler.start(sys.executable, "-m", "tests.hosts.forwarder", 18786, 8786)
        self.laptop = net.host("laptop", office="10.2.0.9")
        self._driver = self.laptop.start(
            *(sys.executable, "-c", "from tests.hosts.laptop import serve; serve()"),
            env=client_environment("10.2.0.2:9000"),
            stdin=PIPE,
            stdout=PIPE,
        )
        for port in (8786, 18786):  # a worker gives up if the forwarder hangs up on it
            until(partial(self.call, laptop.can_reach, "10.2.0.1", port), "Dask", PATIENCE)
        for _ in range(3):
            self.add_worker()
        until(lambda: self.call(laptop.can_reach, "10.2.0.2", 9000), "minio", PATIENCE)
        self.call(laptop.files, "mkdir", "bucket")

    def begin(self, function, *arguments, **options):
        """Have the laptop start on a call."""
        self._driver.stdin.write(pickle.dumps((function, arguments, options)))
        self._driver.stdin.flush()

    def has_answered(self, seconds=0):
        return bool(select.select([self._driver.stdout], [], [], seconds)[0])

    def answer(self):
        if not self.has_answered(PATIENCE):
            self.laptop.kill()
            raise TimeoutError("the driver hangs")
        if isinstance(answer := pickle.load(self._driver.stdout), Exception):
            raise answer
        return answer

    def call(self, function, *arguments, **options):
        self.begin(function, *arguments, **options)
        return self.answer()

    def ask(self, method, *arguments, **options):
        """Call a method of the laptop's Dask client."""
        return self.call(laptop.ask, SCHEDULER, method, *arguments, **options)

    def command(self, *arguments):
        return self.call(laptop.command, *arguments, "--scheduler", SCHEDULER, "--json")

    def add_worker(self, *options, python=(sys.executable,), env=None):
        number = next(self._numbers)
        host = self._network.host(f"worker-{number}", rack=f"10.1.0.{number}")
        host.address, host.number = f"tcp://10.1.0.{number}:8700", f"10.1.0.{number}"
        host.start(
            *(*python, "-m", "dask", "worker", f"tcp://10.1.0.1:{8786 if number % 2 else 18786}"),
            *options,
            *("--name", host.label, "--worker-port", 8700, "--nthreads", 1, "--no-dashboard"),
            env=client_environment("10.1.0.2:9000") | _CALM | (env or {}),
        )
        self.workers.append(host)
        return host

    def wait_for_workers(self):
        wanted = {host.address for host in self.workers}
        deadline = time.monotonic() + PATIENCE
        while (found := set(self.ask("nthreads"))) != wanted:
            assert time.monotonic() < deadline, f"the workers are {found}"
            time.sleep(0.1)

    def fill(self):
        """Three workers."""
        while len(self.workers) < 3:
            self.add_worker("--no-nanny")
        self.wait_for_workers()

    def remove(self, host):
        host.kill()
        self.workers.remove(host)


def summary(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(done):
    """The error of a command that exits 3 without trying again."""
    assert done.returncode == 3, done.stderr
    assert "Restarting" not in done.stderr
    assert "Trying again" not in done.stderr
    return json.loads(done.stdout)["error"]


@contextmanager
def running_site(folder):
    with network(folder, "rack", "office") as net:
        yield Site(net)
