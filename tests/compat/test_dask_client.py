"""What compat/dask_client.py assumes of Dask and Tornado."""

import socket
import tomllib
from pathlib import Path

import distributed
import pytest
from distributed import Client, LocalCluster
from distributed.comm import connect
from distributed.comm.core import CommClosedError
from packaging.requirements import Requirement

from orchestrator.compat import dask_client
from tests.clusters import notices
from tests.generated import table

pytestmark = pytest.mark.contract


@pytest.fixture
def nobody():
    """The address of a port of ours on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{bound.getsockname()[1]}"


def test_a_client_that_has_not_started_is_called_newly_created():
    class Seen(Client):
        def start(self, **options):
            raise LookupError(self.status)

    with pytest.raises(LookupError, match="newly-created"):
        dask_client.new_client(Seen, "tcp://127.0.0.1:1")


def test_closing_a_client_that_failed_to_connect_closes_its_event_loop(nobody):
    loops = []

    class Hasty(Client):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options | {"timeout": 0.2})

        def start(self, **options):
            try:
                super().start(**options)
            finally:
                loops.append(self.loop)

    with pytest.raises(OSError, match="Timed out"):
        dask_client.new_client(Hasty, nobody)
    assert loops[0].asyncio_loop.is_closed()


def test_dask_says_trying_to_connect_of_a_connection_never_made(client, nobody):
    with pytest.raises(OSError, match="Timed out") as raised:
        client.sync(connect, nobody, timeout=0.1)
    assert dask_client.never_connected(raised.value)
    assert not dask_client.never_connected(CommClosedError("trying to connect"))


def test_the_schedulers_identity_lists_more_than_five_workers_when_asked():
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=6, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        found = dask_client.worker_info(client, 30)
    assert len(found) == 6
    assert all({"name", "host", "nthreads", "nanny"} <= set(facts) for facts in found.values())
    assert dask_client.worker_info(client, 30) is None


def test_our_clients_send_without_the_wait_that_dask_batches_by(client):
    with Client(client.scheduler.address, set_as_default=False) as plain:
        assert plain.scheduler_comm.interval > 0
    with dask_client.same_scheduler(client) as ours:
        assert ours.scheduler_comm.interval == 0
        assert ours.gather([ours.submit(abs, -at) for at in range(20)]) == list(range(20))


def test_a_later_dask_is_named_before_any_work(train, events, monkeypatch):
    class Heard(Exception):
        pass

    def stop(event):
        events.append(event)
        raise Heard

    dask_client.warn_if_dask_is_untested(stop)
    monkeypatch.setattr(distributed, "__version__", "2099.1.0")
    with pytest.raises(Heard):
        train(table(100), "value", progress=stop)
    assert notices(events)[-1].startswith("Dask 2099.1.0 is not supported")


def test_the_package_caps_dask_at_the_newest_tested_release():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    allowed = {line.name: line.specifier for line in map(Requirement, project["dependencies"])}
    year, month = dask_client.NEWEST_DASK
    for name in ("dask", "distributed"):
        assert f"{year}.{month}.9" in allowed[name]
        assert f"{year}.{month + 1}.0" not in allowed[name]
