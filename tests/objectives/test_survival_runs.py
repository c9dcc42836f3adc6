"""Survival runs on real workers."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost

import orchestrator
from benchmarks.faults.drivers import kill
from benchmarks.faults.traps import Journal, Trap
from benchmarks.survival import KINDS, held_out_losses
from orchestrator import InputError
from tests.clusters import model_bytes, notices
from tests.engines.portable.test_portable import assert_trained_on, train_without_vectors
from tests.generated import FEATURES, SAMPLED, shuffled, table, write
from tests.objectives.test_survival import COX, aft, harrell, rows_of
from tests.recovery.harm import bare_cluster, when_held

pytestmark = pytest.mark.thorough

NUMBERS = ["x", "skewed", "steps"]


def mostly(*kinds):
    """All kinds. The ids of those not named begin with "more", as `exhaustive.txt` lists them."""
    return [pytest.param(kind, id=kind if kind in kinds else f"more-{kind}") for kind in KINDS]


def censored(size):
    """Times of which half are tied, as a Cox label and as bounds with every kind of censoring."""
    frame = table(size)
    time = frame["lower"].where(frame["month"] > 6, np.ceil(frame["lower"]))
    is_open = np.isinf(frame["upper"])
    return frame.assign(
        time=time.mask(is_open, -time),
        lower=time.mask(~is_open & (frame["steps"] == 0), 0),
        upper=time.mask(frame["steps"] == 1, 1.5 * time).mask(is_open, np.inf),
    )


def options(kind, **params):
    own = ["cox-nloglik"] if kind == "cox" else ["aft-nloglik", "interval-regression-accuracy"]
    objective = COX if kind == "cox" else aft(kind)
    return {
        "label": "time" if kind == "cox" else ["lower", "upper"],
        "features": FEATURES,
        "weight": "weight",
        "validation": 0.15,
        "rounds": 5,
        "params": objective | SAMPLED | {"eval_metric": [*own, "concordance"]} | params,
    }


@pytest.fixture(scope="module")
def frame():
    return censored(24_000)


@pytest.fixture(scope="module")
def small():
    return censored(1_500)


@pytest.fixture(scope="module")
def reference(frame, client, tmp_path_factory):
    """The run of each kind on one worker."""
    store, runs = tmp_path_factory.mktemp("reference"), {}

    def run(kind):
        if kind not in runs:
            where = {"client": client, "workers": 1, "threads": 2, "store": store}
            runs[kind] = orchestrator.train(frame, **options(kind), **where, progress=False)
        return runs[kind]

    return run


def assert_same(run, other, folder):
    assert model_bytes(run, folder) == model_bytes(other, folder)
    assert run.manifest.result == other.manifest.result


@pytest.mark.exactness
@pytest.mark.parametrize("kind", mostly("cox", "normal"))
@pytest.mark.parametrize("ranks", [3, 2, 5])
def test_every_layout_gives_one_model(kind, ranks, frame, reference, train, tmp_path):
    run = train(shuffled(frame, ranks), **options(kind), workers=ranks, threads=1)
    assert_trained_on(run, ranks, 1)
    assert (run.manifest.result.inputs.guarantee, run.manifest.result.repairs) == ("portable", [])
    assert run.metrics["validation"]["concordance"] > 0.65
    assert_same(run, reference(kind), tmp_path)


def test_cox_gives_one_model_when_a_rank_reorders_its_rows(train, tmp_path):
    """A rank with over 2^17 rows holds them in an order of its own."""
    rows, given = censored(160_000), options("cox") | {"rounds": 2, "features": NUMBERS}
    one = train(rows, **given, workers=1, store=tmp_path / "one")
    assert one.manifest.result.rows["train"] > 2**17
    assert_same(train(rows, **given, workers=3), one, tmp_path)


def test_cox_gives_one_model_when_most_ranks_have_no_event(frame, train, tmp_path):
    rare = frame.assign(time=-frame["time"].abs())
    rare.loc[[3_000, 4_000], "time"] *= -1
    given = options("cox", min_child_weight=0) | {"validation": None}
    one = train(rare, **given, store=tmp_path / "one")
    five = train(shuffled(rare), **given, workers=5, threads=1)
    assert_trained_on(five, 5, 1)
    assert five.history["train_cox-nloglik"].nunique() > 1
    assert_same(five, one, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="the fault harness needs Linux")
@pytest.mark.parametrize("kind", mostly("cox"))
def test_a_run_goes_on_with_the_survivors(kind, frame, reference, store, tmp_path):
    trap = Trap("boost", 4, "1")
    with bare_cluster(3) as (client, _), when_held(client, Journal(tmp_path), trap, kill):
        where = {"client": client, "workers": 3, "store": store, "worker_timeout": 4}
        run = orchestrator.train(frame, **options(kind), **where, progress=False)
    assert len(run.manifest.provenance.ranks) == 2
    assert [restart.from_round for restart in run.manifest.provenance.restarts] == [3]
    assert_same(run, reference(kind), tmp_path)


def test_the_bytes_do_not_depend_on_vector_features(frame, train, tmp_path):
    source, jobs = str(write(frame, tmp_path / "rows")), {kind: options(kind) for kind in KINDS}
    for kind, there in train_without_vectors(source, jobs, tmp_path).items():
        assert_same(there, train(source, **jobs[kind]), tmp_path)


@pytest.mark.parametrize("kind", mostly("cox", "extreme"))
def test_a_run_resumes_stops_early_and_passes_both_audits(kind, small, train, client, tmp_path):
    given = options(kind, eta=0.5) | {"rounds": 60, "early_stopping": 2, "base_margin": "years"}
    train(small, **given | {"rounds": 2})
    run = train(small, **given, workers=2)
    assert run.manifest.provenance.resumed_from == 2
    assert_same(run, train(small, **given, store=tmp_path / "other"), tmp_path)
    assert run.booster.num_boosted_rounds() == 1 + run.history["validation_concordance"].argmax()
    assert len(run.history) < 60
    for independent in (False, True):
        where = {"client": client, "workers": 3, "progress": False}
        assert orchestrator.audit(run, rounds="all", independent=independent, **where).identical


@pytest.mark.parametrize("kind", mostly("cox", "logistic"))
def test_stock_xgboost_loads_the_model_and_a_child_goes_on(kind, small, train, client, tmp_path):
    given = options(kind) | {"features": NUMBERS, "validation": None, "weight": None}
    run = train(small, **given)
    booster = xgboost.Booster(model_file=bytearray(model_bytes(run, tmp_path)))
    objective = json.loads(booster.save_config())["learner"]["objective"]
    assert objective["name"] == given["params"]["objective"]
    rows = rows_of(small["time"]) if kind == "cox" else rows_of(small["lower"], small["upper"])
    bounds = {"label_lower_bound": rows.label, "label_upper_bound": rows.upper}
    matrix = xgboost.DMatrix(small[NUMBERS], **{"label": rows.label} if kind == "cox" else bounds)
    margin = booster.predict(matrix, output_margin=True)
    np.testing.assert_allclose(booster.predict(matrix), np.exp(margin), rtol=1e-6)
    np.testing.assert_array_equal(np.ravel(run.predict(small)), booster.predict(matrix))

    loss, metrics = given["params"]["eval_metric"][0], run.metrics["train"]
    booster.set_param(given["params"] | {"eval_metric": loss})
    assert metrics[loss] == pytest.approx(float(booster.eval(matrix).split(":")[1]), rel=1e-6)
    assert metrics["concordance"] == pytest.approx(harrell(rows, margin[:, None]), rel=1e-12)
    assert run.evaluate(small, client=client, workers=3).metrics == metrics
    orchestrator.report(run, tmp_path / "report.html", validate=False)
    assert "concordance" in (tmp_path / "report.html").read_text()
    child = train(small, **given, parent=run, workers=2)
    assert child.booster.num_boosted_rounds() == 10
    assert child.metrics["train"][loss] < metrics[loss]


@pytest.mark.parametrize("kind", mostly("cox", "extreme"))
def test_the_guard_repairs_a_blow_up_and_leaves_ordinary_rounds(kind, small, train, client):
    loss = options(kind)["params"]["eval_metric"][0]
    ordinary = train(small, **options(kind, max_depth=6) | {"rounds": 60}, guard="stop")
    assert len(ordinary.history) == 60
    wild = options(kind, eta=4, subsample=1)
    unguarded, repaired = train(small, **wild, guard="off"), train(small, **wild, workers=2)
    assert not unguarded.metrics["train"][loss] < 10
    assert repaired.manifest.result.repairs
    losses = repaired.history[f"train_{loss}"]
    assert losses.pct_change().max() <= 0.001  # the rise that the guard allows
    assert losses.iloc[-1] < losses.iloc[0]
    where = {"client": client, "workers": 1, "progress": False}
    assert orchestrator.audit(repaired, rounds="all", independent=True, **where).identical


def test_the_guard_leaves_a_long_step_that_lowers_the_cox_loss(train):
    """With the baseline hazard held still, the loss of this first round rises."""
    frame = pd.DataFrame({"x": np.arange(2_000), "time": np.arange(2_000) + 1.0})
    run = train(frame, "time", params=COX | {"max_bin": 64}, rounds=3, guard="stop")
    assert len(run.history) == 3
    assert run.history["train_cox-nloglik"][0] < np.log(np.arange(1, 2_001)).mean()


@pytest.mark.parametrize("kind", mostly("cox"))
def test_tuning_and_the_estimator_take_survival_labels(kind, small, client, store):
    where = {"client": client, "workers": 2, "store": store, "progress": False}
    given = options(kind) | {"rounds": 3}
    folded = orchestrator.cv(small, **given | {"validation": None}, folds=2, **where)
    assert folded.metrics["validation"]["concordance"] > 0.6
    found = orchestrator.search(
        small, **given, space={"eta": [1e-30, 0.3]}, sampler="grid", pruning=False, **where
    )
    assert found.best.metrics["validation"]["concordance"] == found.trials["value"].max()
    assert found.trials["value"].nunique() == 2
    model = orchestrator.Regressor(n_estimators=3, store=store, workers=2, **given["params"])
    model.client = client
    model.fit(small[NUMBERS], small[given["label"]])
    assert model.run_.manifest.result.inputs.guarantee == "portable"
    assert model.predict(small[NUMBERS]).min() > 0


def test_a_pinned_run_refuses_concordance_but_is_evaluated_by_it(small, train, client, events):
    given = options("cox") | {"features": NUMBERS, "weight": None, "guarantee": "pinned"}
    with pytest.raises(InputError, match=r"no concordance.*guarantee=pinned rules out"):
        train(small, **given)
    run = train(small, **given | {"params": COX}, workers=2)
    assert any("takes one rank" in text for text in notices(events))
    found = run.evaluate(small, metrics=["concordance"], client=client).metrics["concordance"]
    margin = run.booster.inplace_predict(small[NUMBERS], predict_type="margin")
    assert found == pytest.approx(harrell(rows_of(small["time"]), margin[:, None]), rel=1e-12)


def test_cox_refuses_rows_with_no_event(small, train):
    with pytest.raises(InputError, match="the training rows have no event"):
        train(small.assign(time=-small["time"].abs()), **options("cox"), workers=2)


@pytest.mark.parametrize("kind", mostly("cox", "normal"))
def test_held_out_loss_on_veterans_is_within_stocks_spread(kind, real_data, train):
    ours, plain, alike = held_out_losses(real_data, kind, train, seeds=5)
    assert np.mean(ours) < np.mean(plain) + 2 * np.std(plain)
    assert abs(np.mean(ours) - np.mean(alike)) < 2 * np.std(alike)
