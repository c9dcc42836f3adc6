"""What only survival runs do. tests/conformance/ has what they share with other objectives."""

import numpy as np
import pandas as pd
import pytest
import xgboost

import orchestrator
from orchestrator import InputError
from tests.clusters import model_bytes, notices
from tests.conformance.cases import LARGE, SMALL, SURVIVAL, table
from tests.conformance.checks import assert_same, assert_trained_on
from tests.generated import shuffled
from tests.objectives.test_survival import COX, harrell, rows_of

pytestmark = pytest.mark.thorough

NUMBERS = ["x", "skewed", "steps"]


every_case = pytest.mark.parametrize("name", SURVIVAL)


@pytest.fixture
def small():
    return table(SMALL)


@pytest.mark.exactness
def test_cox_gives_one_model_when_most_ranks_have_no_event(train, tmp_path):
    rare = table(LARGE).assign(time=lambda rows: -rows["time"].abs())
    rare.loc[[3_000, 4_000], "time"] *= -1
    given = SURVIVAL["cox"].options(min_child_weight=0) | {"validation": None}
    one = train(rare, **given, store=tmp_path / "one")
    five = train(shuffled(rare), **given, workers=5, threads=1)
    assert_trained_on(five, 5, 1)
    assert five.history["train_cox-nloglik"].nunique() > 1
    assert_same(five, one, tmp_path)


@every_case
def test_the_predictions_and_metrics_are_xgboosts_and_harrells(name, small, train, tmp_path):
    given = SURVIVAL[name].options() | {"features": NUMBERS, "validation": None, "weight": None}
    run = train(small, **given)
    booster = xgboost.Booster(model_file=bytearray(model_bytes(run, tmp_path)))
    if name == "cox":
        rows = rows_of(small["time"])
        labels = {"label": rows.label}
    else:
        rows = rows_of(small["earliest"], small["latest"])
        labels = {"label_lower_bound": rows.label, "label_upper_bound": rows.upper}
    matrix = xgboost.DMatrix(small[NUMBERS], **labels)
    margin = booster.predict(matrix, output_margin=True)
    np.testing.assert_allclose(booster.predict(matrix), np.exp(margin), rtol=1e-6)

    loss, metrics = given["params"]["eval_metric"][0], run.metrics["train"]
    booster.set_param(given["params"] | {"eval_metric": loss})
    assert metrics[loss] == pytest.approx(float(booster.eval(matrix).split(":")[1]), rel=1e-6)
    assert metrics["concordance"] == pytest.approx(harrell(rows, margin[:, None]), rel=1e-12)
    orchestrator.report(run, tmp_path / "report.html", validate=False)
    assert "concordance" in (tmp_path / "report.html").read_text()


@every_case
def test_with_the_guard_the_loss_falls_where_it_would_blow_up(name, small, train):
    wild = SURVIVAL[name].options(eta=4, subsample=1)
    loss = wild["params"]["eval_metric"][0]
    unguarded, repaired = train(small, **wild, guard="off"), train(small, **wild, workers=2)
    assert not unguarded.metrics["train"][loss] < 10
    assert repaired.manifest.result.repairs
    losses = repaired.history[f"train_{loss}"]
    assert losses.pct_change().max() <= 0.001  # the rise that the guard allows
    assert losses.iloc[-1] < losses.iloc[0]


@every_case
def test_the_estimator_takes_survival_labels(name, small, client, store):
    given = SURVIVAL[name].options()
    model = orchestrator.Regressor(n_estimators=3, store=store, workers=2, **given["params"])
    model.client = client
    model.fit(small[NUMBERS], small[given["label"]])
    assert model.run_.manifest.result.inputs.guarantee == "portable"
    assert model.predict(small[NUMBERS]).min() > 0


def test_the_guard_leaves_a_long_step_that_lowers_the_cox_loss(train):
    """With the baseline hazard held still, the loss of this first round rises."""
    frame = pd.DataFrame({"x": np.arange(2_000) / 2, "time": np.arange(2_000) + 1.0})
    run = train(frame, "time", params=COX | {"max_bin": 64}, rounds=3, guard="stop")
    assert len(run.history) == 3
    assert run.history["train_cox-nloglik"][0] < np.log(np.arange(1, 2_001)).mean()


def test_a_pinned_run_refuses_concordance_but_is_evaluated_by_it(small, train, client, events):
    given = SURVIVAL["cox"].options() | {"features": NUMBERS, "weight": None, "guarantee": "pinned"}
    with pytest.raises(InputError, match=r"no concordance.*guarantee=pinned rules out"):
        train(small, **given)
    run = train(small, **given | {"params": COX}, workers=2)
    assert any("takes one rank" in text for text in notices(events))
    found = run.evaluate(small, metrics=["concordance"], client=client).metrics["concordance"]
    margin = run.booster.inplace_predict(small[NUMBERS], predict_type="margin")
    assert found == pytest.approx(harrell(rows_of(small["time"]), margin[:, None]), rel=1e-12)


def test_cox_refuses_rows_with_no_event(small, train):
    with pytest.raises(InputError, match="the training rows have no event"):
        train(small.assign(time=-small["time"].abs()), **SURVIVAL["cox"].options(), workers=2)
