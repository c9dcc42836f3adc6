"""Runs whose every leaf is right, forged in what training leaves open: draws, and when to stop."""

import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator.model import model_file
from orchestrator.records.manifest import Repair
from orchestrator.store.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from orchestrator.store.store import Store
from tests import forgery
from tests.generated import FEATURES, table

pytestmark = pytest.mark.thorough

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(1_000, 4)), columns=list("abcd"))
ROWS["y"] = 3 * ROWS.a + np.sin(2 * ROWS.b) + RANDOM.normal(size=1_000)
STOPPING = {"rounds": 40, "validation": 0.2, "early_stopping": 3, "eta": 0.8}
BOTH = pytest.mark.parametrize("independent", [False, True], ids=["rebuilt", "proved"])


@pytest.fixture
def audit(client):
    return partial(orchestrator.audit, client=client, rounds="all", workers=1, progress=False)


def said(verdict):
    return "; ".join(map(str, [*verdict.flaws, *verdict.changes]))


def under(manifest, **inputs):
    """Return the run as if it had these inputs."""
    return forgery.resealed(manifest, inputs=manifest.result.inputs.model_copy(update=inputs))


def test_a_model_that_never_uses_its_best_feature_is_not_proved(train, audit):
    fit = partial(train, ROWS, "y", rounds=8, max_depth=3, colsample_bynode=0.99)
    honest, rigged = fit(), fit(feature_weights=[1e-6, 1, 1, 1])
    verdict = audit(honest, independent=True)
    assert verdict.identical
    counts = re.search(r"a better split at (\d+) of (\d+) nodes$", verdict.not_checked[0])
    excused, nodes = map(int, counts.groups())
    assert (5 < excused < 25, 50 < nodes <= 56) == (True, True)
    assert audit(rigged, independent=True).identical
    forged = under(rigged.manifest, recipe=honest.manifest.result.inputs.recipe)
    for rounds in ("all", [1, 3, 4, 6]):
        verdict = audit(forged, independent=True, rounds=rounds, workers=2)
        assert (verdict.identical, [flaw.kind for flaw in verdict.flaws]) == (False, ["columns"])
        assert '"a" was best and was passed over' in said(verdict)


def test_an_honest_run_that_repeats_its_ancestors_draws_is_proved(train, audit):
    """Each generation leaves out the same columns, so these come to be the best ones."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(500, 10))).add_prefix("x")
    labels = (rows @ random.normal(size=(10, 60))).add_prefix("y")
    fit = partial(train, rows.join(labels), list(labels), rounds=1, colsample_bytree=0.8)
    run = None
    for _ in range(4):
        run = fit(parent=run, max_depth=4, eta=0.8)
    verdict = audit(run, independent=True)
    assert said(verdict) == ""
    assert "draws of round(s) 0, which an ancestor" in "; ".join(verdict.not_checked)
    assert "chance" not in "; ".join(verdict.checked)


def test_a_continued_runs_other_draws_are_tested(train, audit):
    parent = train(ROWS, "y", rounds=2)
    fit = partial(train, ROWS, "y", rounds=6, max_depth=3, colsample_bynode=0.99, parent=parent)
    honest, rigged = fit(), fit(feature_weights=[1e-6, 1, 1, 1])
    verdict = audit(honest, independent=True)
    assert verdict.identical
    assert "chance explains the column draws of round(s) 2" in "; ".join(verdict.checked)
    forged = under(rigged.manifest, recipe=honest.manifest.result.inputs.recipe)
    assert '"a" was best and was passed over' in said(audit(forged, independent=True))


@pytest.mark.parametrize(
    "settings",
    [
        {"colsample_bytree": 0.5, "num_parallel_tree": 3},
        {"colsample_bylevel": 0.5, "subsample": 0.5, "feature_weights": [1, 3, 0, 1, 2, 1, 1]},
        {"colsample_bytree": 0.8, "colsample_bynode": 0.5, "column_sampling": "keyed"},
    ],
    ids=str,
)
def test_each_round_and_class_and_tree_of_an_honest_run_has_its_own_draws(settings, train, audit):
    run = train(table(600), "kind", features=FEATURES, rounds=40, max_depth=2, eta=0.02, **settings)
    assert said(audit(run, independent=True)) == ""


def cut_to_one_round(train):
    """Return a run of one round that claims three more, which are no better."""
    honest, short = train(ROWS, "y", **STOPPING), train(ROWS, "y", **STOPPING | {"rounds": 1})
    result = honest.manifest.result
    assert result.model.rounds > 1
    metrics = result.history[0].metrics
    later = [entry.model_copy(update={"metrics": metrics}) for entry in result.history[1:4]]
    changes = {"inputs": result.inputs, "history": [result.history[0], *later]}
    return forgery.resealed(short.manifest, **changes)


def with_other_digests(manifest, rounds):
    history = [
        entry.model_copy(update={"digest": f"{at:064}"}) if at in rounds else entry
        for at, entry in enumerate(manifest.result.history)
    ]
    return forgery.resealed(manifest, history=history)


@BOTH
def test_a_model_cut_to_one_round_is_caught(independent, train, audit, store):
    audit, forged = partial(audit, independent=independent), cut_to_one_round(train)
    assert "metrics of rounds 1, 2, 3" in said(audit(forged, rounds=None))
    shutil.rmtree(store / "checkpoints")
    assert "metrics of rounds 1, 2, 3" in said(audit(forged))
    # Nor does it help to claim trees that only another XGBoost or a GPU would grow.
    for inputs in ({}, {"xgboost": "3.3.7"}, {"device": "cuda"}):
        disguised = under(with_other_digests(forged, [1, 2, 3]), **inputs)
        verdict = audit(disguised, **{} if independent else {"device": "cpu"})
        assert not verdict.identical
        assert "round(s) 1, 2, 3, past the best one" in "; ".join(verdict.not_checked)
        assert ("nothing shows that round 0 is the best" in said(verdict)) == independent
    unfinished = forgery.resealed(forged, history=forged.result.history[:1])
    assert "last and best round" in said(audit(unfinished))


def test_later_trees_that_a_forger_supplies_are_judged(train, audit, store):
    """Steps that are too long make the later rounds worse, and all their metrics are true."""
    honest = train(ROWS, "y", **STOPPING).manifest.result
    spoilt = train(ROWS, "y", **STOPPING, eta_schedule=[0.8, 2.5], guard="off")
    assert spoilt.manifest.result.model.rounds == 1
    checkpoint, _ = latest_checkpoint(Store.at(store), spoilt.manifest.result.inputs.checkpoint_id)
    shutil.rmtree(store / "checkpoints")
    save_checkpoint(Store.at(store), honest.inputs.checkpoint_id, checkpoint)
    verdict = audit(under(spoilt.manifest, recipe=honest.inputs.recipe), independent=True)
    assert (verdict.identical, verdict.differing) == (False, [1, 2, 3])
    assert {flaw.kind for flaw in verdict.flaws} >= {"leaf"}


@BOTH
@pytest.mark.parametrize("guard", ["repair", "off"])
def test_later_rounds_that_are_muted_as_repairs_are_caught(guard, independent, train, audit):
    tiny = 0.8 * 0.5**32
    muted = train(ROWS, "y", **STOPPING, eta_schedule=[0.8, tiny], guard=guard).manifest
    assert muted.result.model.rounds == 1
    recipe = muted.result.inputs.recipe.model_copy(update={"eta_schedule": None})
    repairs = [Repair(round=at, eta=tiny, retakes=32, reason="it rose") for at in (1, 2, 3)]
    verdict = audit(
        forgery.resealed(under(muted, recipe=recipe), repairs=repairs), independent=independent
    )
    assert not verdict.identical
    if guard == "repair":
        assert ("content with 0" if independent else "repairs of round(s) 1, 2, 3") in said(verdict)


@BOTH
def test_an_honest_stop_is_confirmed_with_or_without_its_checkpoint(
    independent, train, audit, store
):
    parent = train(ROWS, "y", rounds=1)
    later = {"later": ROWS[:50] + 1}
    run = train(ROWS, "y", **STOPPING, colsample_bynode=0.5, parent=parent, holdouts=later)
    result, first = run.manifest.result, audit(run, independent=independent, workers=2)
    past = ", ".join(map(str, range(result.model.rounds, len(result.history))))
    assert first.identical
    assert f"the trees and metrics of round(s) {past}, past the best one" in first.checked
    # One of another run is of no use.
    other = Checkpoint(result.history * 2, [], model_file.to_bytes(parent.booster))
    save_checkpoint(Store.at(store), result.inputs.checkpoint_id, other)
    assert audit(run, independent=independent, workers=2) == first


def test_a_zip_holds_later_trees_that_this_xgboost_would_not_grow(train, audit, store, tmp_path):
    """With its seed changed in the manifest, a run stands for one with another release's draws."""
    run = train(ROWS, "y", **STOPPING, colsample_bynode=0.5)
    foreign = forgery.claiming(run, seed=1)
    assert "nothing shows" in said(audit(foreign, independent=True))
    ids = [each.result.inputs.checkpoint_id for each in (run.manifest, foreign)]
    save_checkpoint(Store.at(store), ids[1], latest_checkpoint(Store.at(store), ids[0])[0])
    orchestrator.export(foreign, out=tmp_path / "run.zip", progress=False)
    shutil.rmtree(store)
    assert audit(tmp_path / "run.zip", independent=True).identical


@BOTH
@pytest.mark.parametrize("field", ["sum_hessian", "loss_changes", "base_weights"])
def test_the_statistics_of_a_runs_own_trees_and_of_its_parents(
    field, independent, train, audit, tmp_path
):
    run = train(ROWS, "y", rounds=1, max_depth=3, parent=train(ROWS, "y", rounds=1))

    def with_false_statistics(round):
        def edit(document):
            tree = forgery.tree_of(document, round)
            tree[field] = [value * 1.001 for value in tree[field]]

        forgery.edited(run, edit).save(tmp_path / str(round))
        return audit(tmp_path / str(round), independent=independent)

    assert "does not begin with its parent's" in said(with_false_statistics(0))
    assert ("records a" if independent else "covers, gains") in said(with_false_statistics(1))
