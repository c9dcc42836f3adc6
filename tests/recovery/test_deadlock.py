"""A rank that XGBoost deadlocks when its peer dies."""

import os

import pytest
from distributed import get_worker, secede

from benchmarks.faults import traps
from benchmarks.faults.drivers import is_gone, until
from orchestrator import Notice
from orchestrator.compat.xgboost_stuck_ranks import RankThread
from tests.clusters import local_cluster, notices
from tests.recovery.deadlock import miss_the_error, require_priority
from tests.recovery.harm import bare_cluster, ranks_left, reported_deadlocks, train, wait_until_idle

pytestmark = pytest.mark.slow


def deadlocks(events):
    return [text for text in notices(events) if "deadlock" in text]


def _lay(journal, late=False):
    """In the first round of the first attempt, worker 0 dies and worker 1 misses the error.

    With `late`, it does so only once the next attempt has looked at it and found nothing wrong.
    """
    is_stranded = RankThread.is_stranded

    def looked_at(rank):
        found = is_stranded(rank)
        journal.raise_flag("looked at")
        return found

    RankThread.is_stranded = looked_at

    def before_a_round(*_, **__):
        name = str(get_worker().name)
        if journal.raise_flag(f"round of {name}"):
            journal.note(name)
            until(lambda: journal.entries("0") and journal.entries("1"), "both ranks")
            if name == "0":
                os._exit(1)
            until(lambda: is_gone(journal.entries("0")[0]["pid"]), "the peer's death")
            until(lambda: not late or journal.has_flag("looked at"), "the next attempt")
            miss_the_error()

    traps.before_each_round(before_a_round)


def _train(bench, journal, place, events, client, then):
    """Train, and hold the second attempt back until `then()`, so that the run outlasts that."""

    class Listener:
        def append(self, event):
            if isinstance(event, Notice) and event.text.startswith("Restarting"):
                until(then, "the deadlock to be dealt with")
            events.append(event)

    require_priority()
    client.run(_lay, journal)
    train(bench, "portable", place, Listener(), client=client, workers=2)
    bench.compare("portable", place / "out")


def test_its_worker_is_restarted_and_the_data_of_others_is_kept(bench, journal, tmp_path, events):
    with local_cluster(3) as client:
        address = client.cluster.workers[1].worker_address
        (theirs,) = client.scatter(["not ours"], workers=[address])
        replaced = lambda: is_gone(journal.entries("1")[0]["pid"]) and len(client.nthreads()) == 3  # noqa: E731
        _train(bench, journal, tmp_path, events, client, then=replaced)
        assert theirs.result() == "not ours"
    assert deadlocks(events) == [
        f"XGBoost deadlocked on worker {address} when a connection broke. "
        "The worker was restarted, to free that rank's rows."
    ]


def _work_for_another(journal):
    secede()
    journal.note("began")
    until(lambda: journal.has_flag("done"), "the test to end this task")
    return os.getpid()


def test_its_worker_first_finishes_the_tasks_of_others(bench, journal, tmp_path, events):
    with local_cluster(3) as client:
        nanny = client.cluster.workers[1]
        pid = nanny.pid
        theirs = client.submit(_work_for_another, journal, workers=[nanny.worker_address])
        until(lambda: journal.entries("began"), "the other task")
        _train(bench, journal, tmp_path, events, client, then=lambda: reported_deadlocks(client))
        journal.raise_flag("done")
        until(lambda: is_gone(pid), "the restart")
        assert theirs.result() == pid
    (notice,) = deadlocks(events)
    assert "will restart once no task or data would be lost" in notice


def test_its_worker_stays_while_no_other_can_take_its_data(bench, journal, tmp_path, events):
    with local_cluster(2) as client:
        dying, staying = client.cluster.workers.values()
        dying.close_gracefully()  # it starts no other worker
        (theirs,) = client.scatter(["not ours"], workers=[staying.worker_address])
        _train(bench, journal, tmp_path, events, client, then=lambda: reported_deadlocks(client))
        assert theirs.result() == "not ours"
    (notice,) = deadlocks(events)
    assert "will restart once no task or data would be lost" in notice


def _outlast_the_deadlocked_worker(journal):
    """Hold the rounds of later attempts until worker 1's first process has ended."""

    def before_a_round(*_, **__):
        if found := journal.entries("0") and journal.entries("1"):
            until(lambda: is_gone(found[0]["pid"]), "the deadlocked worker's end")

    traps.before_each_round(before_a_round)


@pytest.mark.parametrize("late", [False, True], ids=["at once", "late"])
@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_it_costs_no_second_restart(bench, journal, tmp_path, events, engine, late):
    require_priority()
    with local_cluster(2) as client:
        client.run(_lay, journal, late)
        client.run(_outlast_the_deadlocked_worker, journal)
        run = train(bench, engine, tmp_path, events, client=client, workers=2)
    assert len(deadlocks(events)) == 1
    assert len(run.manifest.provenance.restarts) == 1
    if engine == "portable":  # the bench's pinned run has three ranks
        bench.compare(engine, tmp_path / "out")


def test_a_worker_that_nothing_would_replace_stays(bench, journal, tmp_path, events):
    with bare_cluster(2) as (client, _):
        _train(bench, journal, tmp_path, events, client, then=lambda: reported_deadlocks(client))
        wait_until_idle(client)
        assert ranks_left(client) == dict.fromkeys(client.nthreads(), 1)
        assert not is_gone(journal.entries("1")[0]["pid"])
    (notice,) = deadlocks(events)
    assert "has no nanny, so restart it yourself" in notice
