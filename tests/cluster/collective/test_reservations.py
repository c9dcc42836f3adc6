from contextlib import ExitStack

import pytest
from distributed import Client

from benchmarks.faults.drivers import until
from orchestrator.cluster.cluster import Slot
from orchestrator.cluster.collective.reservations import reserve
from tests.clusters import locks


@pytest.fixture
def ask(client):
    """Ask for the first worker as a new client. Return that client, and who is in its way."""

    def run(slot):
        own = stack.enter_context(Client(client.scheduler.address, set_as_default=False))
        return own, own.run_on_scheduler(reserve, own.id, [min(client.nthreads())], None, 60, slot)

    with ExitStack() as stack:
        yield run
    until(lambda: not locks(client), "all locks to be released")


@pytest.mark.parametrize(
    ("first", "second", "in_the_way"),
    [
        (Slot("a", 0), Slot("a", 1), None),
        (Slot("a", 0), Slot("a", 0), "another run"),
        (Slot("a", 0), Slot("b", 1), "another run"),
        (Slot("a", 0), None, "another run"),
        (None, Slot("a", 0), "another run"),
        (None, None, "another run"),
    ],
)
def test_only_different_slots_of_one_batch_share_a_worker(first, second, in_the_way, ask):
    assert [ask(first)[1], ask(second)[1]] == [None, in_the_way]


def test_a_shared_worker_stays_locked_until_its_last_run_has_gone(client, ask):
    def leave(own):
        own.close()
        until(lambda: own.id not in client.cluster.scheduler.clients, "the client to leave")

    (first, _), (second, _) = ask(Slot("a", 0)), ask(Slot("a", 1))
    leave(first)
    assert locks(client) == [0]
    assert ask(None)[1] == "another run"
    leave(second)
    until(lambda: not locks(client), "the lock to be released")
    assert ask(None)[1] is None
