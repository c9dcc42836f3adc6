"""A search whose trials are scored by folds, and the refit of its winner."""

import json
import statistics
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error

import orchestrator
from orchestrator import InputError, Progress
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.tuning import trials as training
from tests.clusters import notices
from tests.generated import FEATURES, shuffled, table

SPACE = {"max_depth": {"low": 1, "high": 5}, "eta": {"low": 0.05, "high": 1, "log": True}}
TUNED = {"features": FEATURES, "rounds": 6, "early_stopping": 2, "space": SPACE, "trials": 8}
TUNED |= {"folds": 3, "forward": "month", "gap": 1, "refit": True}
SMALL = {"features": ["x", "steps"], "rounds": 2, "space": {"max_depth": [1, 3]}, "folds": 2}
SMALL |= {"sampler": "grid"}


@pytest.fixture(scope="module")
def frame():
    return table(900)


@pytest.fixture(scope="module")
def done(client, tmp_path_factory):
    """A search on one worker, and its folder."""
    folder = tmp_path_factory.mktemp("folded")
    where = {"client": client, "workers": 1, "store": folder / "store", "out": folder / "out"}
    found = orchestrator.search(table(24_000), "value", **TUNED, **where, progress=False)
    return found, folder / "out"


@pytest.mark.exactness
@pytest.mark.thorough
def test_a_stopped_search_ends_the_same_on_three_workers(done, search):
    class Stop(Exception):
        pass

    def stop(event):
        if isinstance(event, Progress) and event.stage == "Trials" and event.done == 4:
            raise Stop

    rows = shuffled(table(24_000))
    with pytest.raises(Stop):
        search(rows, "value", **TUNED, workers=3, progress=stop)
    one, three = done[0], search(rows, "value", **TUNED, workers=3)
    assert one.manifest.result == three.manifest.result
    assert one.manifest.id == three.manifest.id
    assert one.refit.manifest.result == three.refit.manifest.result
    assert len(three.refit.manifest.provenance.ranks) == 3
    assert three.folds[0][0].cached
    assert not three.folds[7][0].cached


@pytest.mark.thorough
def test_a_trial_is_scored_by_its_folds_and_pruned_by_their_running_mean(done):
    found, rows = done[0], table(24_000)
    means = []
    for runs, value in zip(found.folds, found.trials["value"], strict=True):
        scores = []
        for run in runs:
            split = run.manifest.result.inputs.recipe.split
            held = rows[rows["month"].between(split.start, (split.until or 13) - 1)]
            scores.append(root_mean_squared_error(held["value"], run.predict(held)["prediction"]))
        assert value == pytest.approx(np.mean(scores), rel=1e-6)
        means.append(np.cumsum(scores) / np.arange(1, len(scores) + 1))
    limits = [statistics.median(mean[fold] for mean in means[:4]) for fold in (0, 1)]
    for mean, state in list(zip(means, found.trials["state"], strict=True))[4:]:
        behind = [at + 1 for at, limit in enumerate(limits[: len(mean)]) if mean[at] > limit]
        assert (len(mean), state) == ((behind[0], "pruned") if behind else (3, "complete"))
    assert set(found.trials["state"]) == {"complete", "pruned"}


@pytest.mark.thorough
def test_the_refit_is_the_searchs_model_in_every_form(done, train, replay, tmp_path):
    found, out = done
    best = [run.manifest.result.model.rounds for run in found.folds[found.manifest.result.best]]
    assert found.best_params["rounds"] == round(np.mean(best))
    by_hand = train(table(24_000), "value", features=FEATURES, params=found.best_params)
    assert by_hand.manifest.result.rows == found.refit.manifest.result.rows == {"train": 24_000}
    assert by_hand.digest == found.refit.digest == found.best.digest
    assert found.refit.manifest.provenance.refit.id == found.manifest.id
    assert json.loads(json.dumps(found.summary()))["refit"]["model"] == by_hand.digest
    zipped = tmp_path / "search.zip"
    assert orchestrator.export(out / "search.json", zipped).trials == 8
    assert {orchestrator.load(place).digest for place in (out, zipped, found)} == {by_hand.digest}
    assert orchestrator.verify(zipped / "search.json", expect=found.manifest.digest).problems == []
    assert "size of the gap" in " ".join(orchestrator.verify(out / "search.json").not_checked)
    verdict = replay(zipped / "search.json", workers=1)
    assert (verdict.identical, verdict.model, verdict.trials) == (True, by_hand.digest, 8)
    runs = [found.refit, *(run for runs in found.folds for run in runs)]
    assert verdict.rounds == sum(len(run.history) for run in runs)
    assert orchestrator.report(found, tmp_path / "page.html", validate=False).ok
    assert "over 3 folds" in (tmp_path / "page.html").read_text()


def _without_last_fold(result, provenance):
    at = next(n for n, t in enumerate(result.trials) if t.state == "complete" and n != result.best)
    trials = list(result.trials)
    trials[at] = trials[at].model_copy(update={"folds": trials[at].folds[:2], "state": "pruned"})
    kept = zip(result.runs, provenance.manifests, strict=True)
    return {"trials": trials}, {"manifests": [digest for part, digest in kept if part != (at, 2)]}


def _with_a_fold_as_refit(result, provenance):
    manifests = [*provenance.manifests[:-1], provenance.manifests[0]]
    return {"refit": result.trials[0].folds[0]}, {"manifests": manifests}


def _claiming(keys, result, provenance):
    return {"search": result.search.model_copy(update=keys)}, {}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (_without_last_fold, "was not run as"),
        (_with_a_fold_as_refit, "the refit does not have"),
        (partial(_claiming, {"gap": None}), "settings do not fit"),
        (partial(_claiming, {"forward": "steps"}), "settings do not fit"),
        (partial(_claiming, {"by": "shop"}), "settings do not fit"),
    ],
)
def test_an_edited_search_is_caught_though_resealed(edit, problem, done, tmp_path):
    parts = done[0].manifest.result, done[0].manifest.provenance
    edited = (part.model_copy(update=new) for part, new in zip(parts, edit(*parts), strict=True))
    (tmp_path / "search.json").write_bytes(SearchManifest.seal(*edited).to_json())
    assert problem in " ".join(orchestrator.verify(tmp_path / "search.json").problems)


def test_trials_share_each_folds_matrix_and_score_as_stock_xgboost_does(search, frame, loads):
    rows = frame.assign(x=frame["x"].round(1))  # so few values that XGBoost's bins are ours
    params = {"objective": "binary:logistic", "base_score": 0.5}
    found = search(rows, "yes", **SMALL, params=params, batch=1, workers=1)
    assert sum(count for count, _ in loads()) == 2
    for runs, (_, trial) in zip(found.folds, found.trials.iterrows(), strict=True):
        losses = []
        for run in runs:
            sets = dict(list(run.rows().groupby("set")))
            fit, held = (sets[name].astype({"yes": float}) for name in ("train", "validation"))
            matrix = xgboost.DMatrix(fit[["x", "steps"]], fit["yes"])
            booster = xgboost.train(params | {"max_depth": trial["max_depth"]}, matrix, 2)
            losses.append(log_loss(held["yes"], booster.inplace_predict(held[["x", "steps"]])))
        assert trial["value"] == pytest.approx(np.mean(losses), rel=1e-5)
    assert found.refit is None
    assert "last fold's" in repr(found)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [{"seed": 3}, {"by": "shop"}, {"forward": "month", "gap": 2}])
def test_a_trials_folds_are_those_of_cv_also_with_no_room_to_keep_them(
    kind, search, frame, client, monkeypatch, tmp_path
):
    monkeypatch.setattr(training, "_KEPT_ROOM", 0)
    found = search(frame, "kind", **SMALL, **kind)
    where = {"client": client, "store": tmp_path / "other", "progress": False, "predictions": False}
    given = {"features": SMALL["features"], "params": found.best_params, "folds": 2, "workers": 2}
    folded = orchestrator.cv(frame, "kind", **given, **kind, **where)
    winner = found.folds[found.manifest.result.best]
    assert [run.digest for run in winner] == [run.digest for run in folded.folds]
    assert found.trials["value"].min() == folded.metrics["validation"]["mlogloss"]


@pytest.mark.thorough
def test_a_trial_with_a_fold_that_diverges_is_left_out(search, frame, tmp_path):
    options = SMALL | {"guard": "stop", "space": {"eta": [0.5, 50]}, "out": tmp_path / "out"}
    found = search(frame, "value", **options)
    assert sorted(map(len, found.folds)) == [0, 2]
    assert set(found.trials["state"]) == {"complete", "diverged"}
    assert orchestrator.verify(tmp_path / "out/search.json").ok


@pytest.mark.thorough
def test_only_the_refit_is_calibrated_and_a_later_search_leaves_none_of_it(search, frame, tmp_path):
    out = tmp_path / "out"
    calibrated = SMALL | {"refit": True, "calibration": "sigmoid", "out": out}
    with pytest.raises(InputError, match="calibration needs probabilities"):
        search(frame, "value", **calibrated)
    assert orchestrator.list_runs(store=tmp_path / "store") == []
    found = search(frame, "yes", **calibrated, objective="binary:logistic")
    assert found.refit.manifest.result.model.calibration.rows == len(frame)
    assert not any(run.manifest.result.model.calibration for run in found.folds[0])
    assert orchestrator.verify(out / "search.json").ok
    search(frame, "yes", **SMALL | {"folds": None}, validation=0.3, out=out)
    assert {file.parent.name for file in out.rglob("*.*")} == {"out", "0", "1"}


def test_rounds_beside_best_params_hold(search, train, frame, events):
    options = SMALL | {"folds": None, "validation": 0.3, "rounds": 30, "early_stopping": 1}
    found = search(frame, "value", **options, eta=1)
    best = found.best_params
    assert best["rounds"] == found.best.manifest.result.model.rounds < 30
    common = {"features": SMALL["features"], "params": best}
    assert len(train(frame, "value", **common).history) == best["rounds"]
    longer = [train(frame, "value", **common, **{key: 31}) for key in ("rounds", "n_estimators")]
    assert [len(run.history) for run in longer] == [31, 31]
    assert f'params["rounds"]={best["rounds"]} is not used' in " ".join(notices(events))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "^folds is"),
        ({"folds": 101}, "from 2 to 100"),
        ({"folds": None, "validation": 0.2, "forward": "month"}, "forward goes with folds"),
        ({"gap": 1}, "gap goes with forward folds"),
        ({"validation": pd.DataFrame({"value": [1]})}, "the folds take its place"),
        ({"forward": "month", "by": "shop"}, "do not apply"),
    ],
)
def test_folds_that_make_no_sense_are_refused(options, message, search, frame):
    with pytest.raises(InputError, match=message):
        search(frame, "value", **SMALL | options)


@pytest.mark.thorough
def test_a_refit_takes_in_a_validation_table_and_what_only_other_trials_read(search, frame, replay):
    space = {"colsample_bytree": [0.5, 1]}
    options = SMALL | {"folds": None, "space": space, "feature_weights": [0.001, 1], "refit": True}
    found = search(frame[:600], "value", **options, validation=frame[600:])
    assert found.best_params["colsample_bytree"] == 1
    assert found.refit.manifest.result.rows == {"train": 900}
    assert orchestrator.verify(found).problems == []
    assert replay(found, frame[:600], validation=frame[600:], workers=1).identical
    assert orchestrator.refit(found, **search.keywords).digest == found.refit.digest
