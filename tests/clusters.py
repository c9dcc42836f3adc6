"""Real clusters and real command lines."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from distributed import Security

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.local.start import local_client
from orchestrator.cluster.placement import Placement
from orchestrator.events import Notice, ignore


@contextmanager
def local_cluster(workers, threads=1):
    """A client of fresh worker processes."""
    placement = Placement(workers=workers, threads=threads)
    with local_client(placement) as client:
        Cluster(client, placement, ignore).workers(workers)
        yield client


@contextmanager
def keyless_cluster(workers):
    """The same, but other clients and commands can join by its address, as with a user's own."""
    with ExitStack() as stack:
        with patch.object(Security, "temporary", Security):
            client = stack.enter_context(local_cluster(workers))
        yield client


def command(*arguments, **options):
    """Run the command line in a process of its own."""
    line = [sys.executable, "-m", "orchestrator", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=240, **options)


def command_json(*arguments, **options):
    done = command(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def notices(events):
    return [event.text for event in events if isinstance(event, Notice)]


def locks(client):
    """For each job that has asked for locks, how many it still waits for."""
    return sorted(client.cluster.scheduler.extensions["multi_locks"].requests_left.values())


def model_bytes(run, folder):
    run.save(folder)
    return (folder / "model.ubj").read_bytes()
