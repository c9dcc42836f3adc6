from functools import partial

import pytest

import orchestrator
from orchestrator import InputError
from tests.forgery import resealed, with_an_altered_leaf
from tests.generated import FEATURES, SAMPLED, table

pytestmark = pytest.mark.exactness


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    return orchestrator.train(
        table(24_000),
        "kind",
        features=FEATURES,
        weight="weight",
        params=SAMPLED,
        rounds=8,
        validation=0.1,
        client=client,
        workers=2,
        store=tmp_path_factory.mktemp("store"),
        progress=False,
    )


@pytest.fixture
def audit(client):
    return partial(orchestrator.audit, client=client, workers=1, progress=False)


def test_rounds_are_rebuilt_on_other_ranks_and_the_gaps_are_named(run, audit):
    verdict = audit(run, rounds=[7, 0, 3, 4], workers=3)
    assert (verdict.identical, verdict.audited, verdict.ranks) == (True, [0, 3, 4, 7], 3)
    assert (verdict.model, verdict.first_difference, verdict.changes) == (run.digest, None, [])
    assert "the other 4 round(s)" in verdict.not_checked[0]


def test_an_altered_leaf_is_caught_in_its_round_though_every_hash_fits(run, audit, tmp_path):
    with_an_altered_leaf(run, 5).save(tmp_path)
    assert orchestrator.verify(tmp_path).ok
    verdict = audit(tmp_path, rounds=[2, 5])
    assert (verdict.identical, verdict.first_difference, verdict.differing) == (False, 5, [5])


def test_a_false_metric_is_caught(run, audit):
    history = list(run.manifest.result.history)
    history[2] = history[2].model_copy(update={"metrics": history[3].metrics})
    verdict = audit(resealed(run.manifest, history=history), rounds=[2])
    assert (verdict.identical, verdict.first_difference) == (False, None)
    assert "metrics of round 2" in verdict.changes[0].detail


def test_a_sample_covers_repaired_rounds_too(train, audit):
    params = {"objective": "reg:gamma", "eta": 1, "lambda": 0, "min_child_weight": 0}
    run = train(table(2_000), "skewed", features=["x", "tree"], params=params, rounds=3)
    assert run.manifest.result.repairs
    verdict = audit(run, sample=99)
    assert (verdict.identical, verdict.audited) == (True, [0, 1, 2])
    assert not audit(resealed(run.manifest, repairs=[]), sample=3).identical


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"rounds": [8]}, "from 0 to 7"),
        ({"rounds": []}, "from 0 to 7"),
        ({"sample": 0}, "at least 1"),
        ({"rounds": [1], "sample": 1}, "not both"),
    ],
)
def test_bad_requests_are_refused(run, audit, asked, complaint):
    with pytest.raises(InputError, match=complaint):
        audit(run, **asked)


def test_a_pinned_run_is_sent_to_replay(train, audit):
    run = train(table(300), "value", features=["x"], rounds=1, guarantee="pinned")
    with pytest.raises(InputError, match="Replay this one"):
        audit(run)


def test_false_final_metrics_and_row_counts_are_caught(run, audit):
    result = run.manifest.result
    flattered = resealed(run.manifest, metrics=result.metrics | {"validation": {"mlogloss": 0.01}})
    assert not orchestrator.verify(flattered).ok
    assert "its metrics are not those" in audit(flattered, rounds=[0]).changes[0].detail
    inflated = resealed(run.manifest, rows=result.rows | {"train": 10**6})
    verdict = audit(inflated, rounds=[0])
    assert (verdict.identical, "row counts" in verdict.changes[0].detail) == (False, True)
    assert "the model's final metrics, which are those of round 7" in verdict.not_checked
