"""The portable guarantee: however a case is trained, it gives the bytes of its reference run."""

import math
import sys

import numpy as np
import pytest

from benchmarks.faults.drivers import kill
from benchmarks.faults.traps import Journal, Trap
from orchestrator.engines import monitor, retries
from orchestrator.records import objectives
from tests.clusters import model_bytes
from tests.conformance import without_vectors
from tests.conformance.cases import (
    CASES,
    LARGE,
    OBJECTIVES,
    ONE_OF_EACH,
    PLAIN,
    ROUNDS,
    for_cases,
    table,
)
from tests.conformance.checks import assert_same, assert_trained_on
from tests.generated import FEATURES, shuffled, write
from tests.recovery.harm import bare_cluster, when_held
from tests.several_labels import NUMBERS

pytestmark = pytest.mark.exactness

THREADS = {2: 1, 3: 2, 5: 1}
"""By the number of ranks."""


@pytest.fixture(scope="module")
def shuffled_sources(shared):
    """The same rows for each number of ranks, in an order of its own, and in as many files."""
    return {
        ranks: write(shuffled(table(LARGE), ranks), shared / f"rows-{ranks}", files=ranks)
        for ranks in THREADS
    }


@pytest.fixture
def train_case(name, source, train, shared, device):
    """Trains the case into the store of that name. If the store has the run, it returns that."""

    def train_into(store, rows=source, **options):
        return train(rows, **CASES[name].options() | options, store=shared / device / store)

    return train_into


@pytest.fixture
def reference(train_case):
    """The case's run on one rank with two threads."""
    run = train_case("reference", threads=2)
    assert run.manifest.result.inputs.guarantee == "portable"
    assert len(run.manifest.provenance.ranks) == 1
    return run


def test_every_objective_has_a_case():
    built_in = {case.params["objective"] for case in OBJECTIVES.values() if not case.code}
    assert built_in == set(objectives.OBJECTIVES)


@for_cases(CASES, quick=["reg-squarederror", "binary-logistic", "multi-softprob", "count-poisson"])
def test_any_ranks_threads_row_order_and_files(
    name, reference, train_case, shuffled_sources, at_most, tmp_path
):
    assert len({entry.digest for entry in reference.manifest.result.history}) == ROUNDS
    for ranks, threads in THREADS.items():
        run = train_case(f"{ranks}", shuffled_sources[ranks], workers=ranks, threads=threads)
        assert_trained_on(run, at_most(ranks), threads)
        assert_same(run, reference, tmp_path)


@pytest.fixture
def checkpoint_in_every_round(client):
    def space(seconds, share):
        monitor.CHECKPOINT_SECONDS, monitor._CHECKPOINT_SHARE = seconds, share

    client.run(space, 0, math.inf)
    yield
    client.run(space, monitor.CHECKPOINT_SECONDS, monitor._CHECKPOINT_SHARE)


@for_cases(CASES, quick=["binary-logistic"])
def test_checkpoints_between_the_rounds(
    name, reference, checkpoint_in_every_round, train_case, at_most, shared, device, tmp_path
):
    run = train_case("checkpoints", workers=3)
    assert_trained_on(run, at_most(3))
    assert_same(run, reference, tmp_path)
    folder = shared / device / "checkpoints/checkpoints" / run.manifest.result.inputs.checkpoint_id
    assert sorted(int(file.stem) for file in folder.iterdir()) == [ROUNDS - 1, ROUNDS]


@pytest.fixture(scope="module")
def csv_source(shared):
    return write(shuffled(table(LARGE)), shared / "csv", files=7, format="csv")


@for_cases([*PLAIN, "vector-values", "ndcg-topk", "aft-normal"], quick=["multi-softprob"])
def test_from_csv_files(name, reference, train_case, csv_source, at_most, tmp_path):
    run = train_case("from-csv", csv_source, workers=3)
    assert_trained_on(run, at_most(3))
    assert_same(run, reference, tmp_path)


@for_cases(OBJECTIVES, quick=["binary-logistic"])
def test_the_reference_has_learned_something(name, reference):
    """Equal bytes would show little if the trees were empty."""
    assert reference.manifest.result.repairs == []
    metric = reference.manifest.result.inputs.recipe.metrics[0]
    first, *_, last = reference.history[f"train_{metric}"]
    assert last > first if objectives.is_maximised(metric) else last < first
    assert reference.metrics["validation"].get("concordance", 1) > 0.65


@pytest.fixture(scope="module")
def train_without_vectors(source, tmp_path_factory):
    with without_vectors.driver(source, tmp_path_factory.mktemp("without-vectors")) as train:
        yield train


@pytest.mark.cpu_only
@for_cases(CASES)
def test_without_the_vector_features_of_the_cpu(name, reference, train_without_vectors, tmp_path):
    run = train_without_vectors(name)
    assert_trained_on(run, 3)
    assert_same(run, reference, tmp_path)


@pytest.mark.cpu_only
@for_cases(CASES, quick=["binary-logistic"])
def test_from_disk(name, reference, train_case, monkeypatch, tmp_path):
    """tests/engines/test_memory.py has ranks with several pages, and a real lack of room."""
    monkeypatch.setattr(retries, "must_use_disk", lambda *_: True)
    run = train_case("disk", workers=3)
    assert_trained_on(run, 3)
    assert [rank.on_disk for rank in run.manifest.provenance.ranks] == [True] * 3
    assert_same(run, reference, tmp_path)


@for_cases(CASES)
def test_resumed_on_other_ranks(name, reference, train_case, at_most, tmp_path):
    train_case("resumed", rounds=2)
    run = train_case("resumed", workers=3)
    assert run.manifest.provenance.resumed_from == 2
    assert len(run.manifest.provenance.ranks) == at_most(3)
    assert_same(run, reference, tmp_path)


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.platform != "linux", reason="the fault harness needs Linux")
@for_cases(CASES, in_ci=ONE_OF_EACH)
def test_on_the_survivors_of_a_killed_worker(name, reference, train_case, tmp_path):
    trap = Trap("boost", 4, "1")
    with bare_cluster(3) as (client, _), when_held(client, Journal(tmp_path), trap, kill):
        run = train_case("harmed", client=client, workers=3, worker_timeout=10)
    assert len(run.manifest.provenance.ranks) == 2
    assert [restart.from_round for restart in run.manifest.provenance.restarts] == [3]
    assert_same(run, reference, tmp_path)


def test_one_label_or_the_seed_does_change_the_model(train, tmp_path):
    frame, edited = table(LARGE), table(LARGE).copy()
    edited.loc[5_000, "value"] += 1
    options = CASES["reg-squarederror"].options() | {"validation": None}
    runs = [
        train(frame, **options),
        train(edited, **options),
        train(frame, **options, settings={"params.seed": 1}),
    ]
    assert len({model_bytes(run, tmp_path) for run in runs}) == 3
    assert len({run.digest for run in runs}) == 3


@pytest.mark.thorough
def test_with_many_chunks_and_early_stopping(train, tmp_path):
    padding = [f"pad {number}" for number in range(200)]
    frame = table(LARGE).reindex(columns=[*table(LARGE), *padding], fill_value=1.0)
    options = CASES["reg-squarederror"].options(eta=1.0, max_depth=6)
    options |= {"features": FEATURES + padding, "rounds": 50, "early_stopping": 2}
    three = train(shuffled(frame), **options, workers=3)
    result = three.manifest.result
    assert len(result.inputs.dataset.chunks) == 4
    assert result.model.rounds + 2 == len(result.history) < 50
    assert result.model.rounds - 1 == np.argmin(three.history["validation_rmse"])
    assert three.booster.num_boosted_rounds() == result.model.rounds
    assert_same(three, train(frame, **options, store=tmp_path / "one"), tmp_path)


@for_cases(["ndcg-mean", "cox"])
def test_with_enough_rows_to_be_reordered_and_shared_by_threads(name, train, tmp_path):
    """A rank with over 2^17 rows holds them in an order of its own, and works on them in blocks."""
    frame, options = table(160_000), CASES[name].options() | {"features": NUMBERS}
    one = train(frame, **options, threads=2, store=tmp_path / "one")
    assert one.manifest.result.rows["train"] > 2**17
    assert_same(train(shuffled(frame), **options, workers=3, threads=1), one, tmp_path)
