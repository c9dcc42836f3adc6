import multiprocessing
import threading
from dataclasses import asdict

import dask.dataframe as dd
import pytest

import orchestrator
from orchestrator.cluster import connect
from orchestrator.cluster.in_process import InProcess, task_threads
from orchestrator.cluster.local import idle
from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError
from orchestrator.events import Progress
from orchestrator.tables.readers.fingerprints import fingerprint
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.readers.threads import GivenUp, given_up, in_threads
from tests.generated import FEATURES, table


@pytest.fixture
def here(events):
    with connect.connect(Placement(threads=2), events.append, in_process=True) as cluster:
        assert isinstance(cluster, InProcess)
        yield cluster


def test_tasks_get_the_results_of_earlier_ones(here, events):
    parts = [here.submit(task_threads) for _ in range(5)]
    assert here.gather([here.submit(sum, parts, here.scatter(1)), parts[0]], "Adding") == [11, 2]
    assert events[-3:] == [Progress("Adding", done, 2) for done in range(3)]


def test_the_first_listed_error_is_raised_once_no_task_runs(here):
    failed = threading.Event()

    def first():
        failed.wait()
        raise InputError("first")

    def second():
        failed.set()
        raise InputError("second")

    tasks = [here.submit(first), here.submit(second), *(here.submit(int) for _ in range(50))]
    with pytest.raises(InputError, match="first"):
        here.gather(tasks)
    assert all(task.done() for task in tasks)


def test_a_bug_in_a_task_reaches_the_caller_through_later_tasks(here):
    with pytest.raises(ZeroDivisionError):
        here.gather([here.submit(len, here.submit(divmod, 1, 0))])


@pytest.mark.parametrize("gathering", [True, False])
@pytest.mark.parametrize(
    "read",
    [lambda _: list(in_threads(abs, range(9), 2)), lambda path: fingerprint(Part(path, "csv"))],
    ids=["batches", "hash"],
)
def test_an_interrupt_ends_a_running_task_at_its_next_batch(read, gathering):
    started = threading.Event()

    def task():
        started.set()
        assert given_up.get().wait(60)
        read(__file__)

    def interrupt(_):
        if started.is_set():
            raise KeyboardInterrupt

    connection = connect.connect(Placement(threads=1), interrupt, in_process=True)
    with pytest.raises(KeyboardInterrupt), connection as here:  # noqa: PT012
        running, queued = here.submit(task), here.submit(int)
        started.wait()
        if gathering:
            here.gather([running], "Reading")
        raise KeyboardInterrupt
    assert isinstance(running.exception(), GivenUp)
    assert queued.cancelled()


def test_a_worker_of_joblib_measures_on_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "name", "LokyProcess-1")
    monkeypatch.setenv("OMP_NUM_THREADS", "37")
    with connect.connect(Placement(), print, in_process=True) as here:
        assert here.gather([here.submit(task_threads)]) == [37]


@pytest.mark.exactness
@pytest.mark.thorough
def test_measurements_start_no_cluster_and_equal_a_clusters(train, client, tmp_path, monkeypatch):
    def refuse(placement):
        raise RuntimeError("a cluster was started")

    frame, path = table(), tmp_path / "rows.csv"
    frame.to_csv(path, index=False)
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"], "max_depth": 3}
    run = train(frame, "yes", features=FEATURES, params=params, rounds=3, validation=0.3)
    there = run.evaluate(frame, client=client, workers=3), run.validate(client=client, workers=3)
    monkeypatch.setattr(idle, "borrowed", refuse)
    assert run.evaluate(frame) == there[0]
    assert run.evaluate(path) == run.evaluate(path, client=client)
    assert asdict(run.validate()) == asdict(there[1])
    assert orchestrator.diff(run, run, data=frame).same_model
    for data, options in ((frame, {"workers": 1}), (dd.from_pandas(frame, 2), {})):
        with pytest.raises(RuntimeError, match="a cluster was started"):
            run.evaluate(data, **options)
