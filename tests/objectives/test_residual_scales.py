"""Wild labels under the quantile and absolute losses. The oracle is scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss

import orchestrator
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.residual_scales import ResidualScales
from tests.marks import thorough
from tests.objectives.test_losses import ALONE

WILD = 999_999_999
FEATURES = ["a", "b"]
ABSOLUTE = {"objective": "reg:absoluteerror"}
QUANTILE = {"objective": "reg:quantileerror", "quantile_alpha": 0.9}


def table(rows):
    a, b, noise, other = np.random.default_rng(1).normal(size=(4, rows))
    labels = {
        "normal": 20 + 5 * a + 2 * noise,
        "skewed": np.exp(a + noise),
        "zeros": np.where(a + other / 2 > 0.6, np.exp(2 + b / 2 + noise / 2), 0),
        "two sizes": np.where(b > 0.8, 1000, 1) * (10 + 2 * a + noise),
    }
    return pd.DataFrame({"a": a, "b": b, **labels})


def spoilt(frame, label):
    return frame.assign(**{label: frame[label].mask(frame.index % 1000 == 0, WILD)})


def scale(label, margin, arithmetic, weight=None):
    label, margin = np.float32(label), np.full((len(label), 1), margin, np.float32)
    rows = Rows(label, np.arange(len(label), dtype=np.uint64), label, weight=weight)
    return ResidualScales(rows, {"arithmetic": arithmetic}, ALONE).at(margin, 0)[0].size


@pytest.mark.parametrize("label", ["normal", "skewed", "zeros"])
def test_only_wild_labels_change_the_scale(label):
    frame = table(40_000)
    middle = frame[label].median()
    clean = scale(frame[label], middle, 1)
    assert scale(frame[label], middle, 2) == clean
    wild = spoilt(frame, label)[label]
    assert scale(wild, middle, 1) > 100 * clean
    assert scale(wild, middle, 2) == pytest.approx(clean, rel=0.05)


def test_the_cap_is_32_weighted_spreads_or_32_times_the_predictions_move():
    label, weight = [0, 1, 4, WILD, -WILD], np.float32([9, 1, 3, 1, 0])
    assert scale(label, 0, 2, weight) == pytest.approx(((1 + 3 * 2 + 128**0.5) / 14) ** 2)
    roots = np.sqrt([100, 99, 96, 3200, 0])
    assert scale(label, 100, 2, weight) == pytest.approx(np.average(roots, weights=weight) ** 2)
    assert scale([3, 3], 7, 2) == 4


def test_a_placeholder_may_outnumber_the_other_labels_off_the_median():
    claims = [0] * 91 + [1, 2, 4]
    assert scale(claims + [WILD] * 6, 0, 2) < 1
    assert scale([0] * 94 + [WILD] * 6, 0, 2) == scale([0] * 94 + [WILD] * 6, 0, 1)


CASES = [
    f"{label}, {loss}, wild"
    for label in ("normal", "skewed", "zeros")
    for loss in ("absolute", "quantile")
] + ["zeros, absolute, clean", "two sizes, absolute, clean"]


@pytest.mark.parametrize("case", thorough(CASES, but=["normal, quantile, wild"]))
def test_the_held_out_loss_is_scikit_learns(case, train):
    label, loss, labels = case.split(", ")
    params, level = (ABSOLUTE, 0.5) if loss == "absolute" else (QUANTILE, 0.9)
    frame = table(8000)
    past, new = frame[:4000], frame[4000:]
    past = spoilt(past, label) if labels == "wild" else past
    params = params | {"eta": 0.1, "max_depth": 3}
    run = train(past, label, features=FEATURES, params=params, workers=1)
    oracle = HistGradientBoostingRegressor(loss="quantile", quantile=level, max_depth=3)
    theirs = oracle.fit(past[FEATURES], past[label]).predict(new[FEATURES])
    ours, theirs = (
        mean_pinball_loss(new[label], predicted, alpha=level)
        for predicted in (run.predict(new)["prediction"], theirs)
    )
    assert ours < 1.15 * theirs
    assert run.manifest.result.repairs == []


@pytest.mark.thorough
@pytest.mark.parametrize("params", [ABSOLUTE, QUANTILE])
def test_wild_labels_hide_no_overshoot_from_the_guard(params, train):
    options = {"features": FEATURES, "params": params | {"eta": 40, "max_depth": 3}, "rounds": 6}
    frame = table(4000)
    clean, wild = (train(f, "normal", **options) for f in (frame, spoilt(frame, "normal")))
    assert wild.manifest.result.repairs[0].round == 0
    errors = [
        (r.predict(frame)["prediction"] - frame["normal"]).abs().mean() for r in (clean, wild)
    ]
    assert errors[1] < 1.5 * errors[0]


@pytest.mark.exactness
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("label", "params"),
    [("zeros", QUANTILE | {"quantile_alpha": [0.5, 0.9]}), (["normal", "zeros"], ABSOLUTE)],
)
def test_a_capped_run_is_exact_and_both_audits_follow_it(label, params, train, client, tmp_path):
    frame = spoilt(table(20_000), "zeros").assign(weight=lambda frame: frame["b"].abs())
    options = {"features": FEATURES, "weight": "weight", "params": params | {"max_depth": 3}}
    run = train(frame, label, **options, rounds=4, workers=3)
    options |= {"store": tmp_path / "other", "workers": 1}
    shuffled = frame.sample(frac=1, random_state=0)
    train(shuffled, label, **options, rounds=2)
    resumed = train(shuffled, label, **options, rounds=4)
    assert (resumed.digest, resumed.manifest.provenance.resumed_from) == (run.digest, 2)
    assert np.abs(run.predict(frame).to_numpy()).max() < 100
    for independent in (False, True):
        where = {"client": client, "workers": 2, "progress": False}
        assert orchestrator.audit(run, rounds="all", independent=independent, **where).identical


@pytest.mark.exactness
@pytest.mark.thorough
def test_an_earlier_run_keeps_its_arithmetic_and_its_child_has_the_new_one(
    train, replay, client, monkeypatch
):
    frame, options = spoilt(table(2000), "normal"), {"features": FEATURES, "params": QUANTILE}
    with monkeypatch.context() as patch:
        patch.setattr("orchestrator.training.planning.arithmetic_of", lambda *_: 1)
        old = train(frame, "normal", **options, rounds=3)
    new = train(frame, "normal", **options, rounds=3)
    child = train(frame, "normal", **options, rounds=2, parent=old)
    assert (old.digest != new.digest, new.manifest.provenance.resumed_from) == (True, None)
    assert [run.manifest.result.inputs.arithmetic for run in (old, new, child)] == [1, 2, 2]
    where = {"client": client, "workers": 1, "progress": False, "rounds": "all"}
    for run in (old, child):
        assert replay(run, workers=2).identical
        assert orchestrator.audit(run, **where).identical
        assert orchestrator.audit(run, independent=True, **where).identical
