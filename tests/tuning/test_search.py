import json
import shutil

import dask.config
import optuna
import pytest

import orchestrator
from orchestrator import DivergedError, InputError, Progress
from orchestrator.records.search_manifest import SearchManifest
from tests import own_code
from tests.clusters import notices
from tests.generated import FEATURES, shuffled, table

SPACE = {
    "max_depth": {"low": 1, "high": 5},
    "learning_rate": {"low": 0.02, "high": 1, "log": True},
    "subsample": [0.6, 1],
}
TPE = {"features": FEATURES, "validation": 0.15, "rounds": 8, "space": SPACE, "trials": 20}
SMALL = {
    "features": FEATURES,
    "validation": 0.3,
    "rounds": 2,
    "space": {"max_depth": [1, 3]},
    "sampler": "grid",
}


@pytest.fixture(scope="module")
def frame():
    return table(1_000)


@pytest.fixture(scope="module")
def done(client, tmp_path_factory):
    """A search on one worker, and its folder."""
    folder = tmp_path_factory.mktemp("search")
    where = {"client": client, "workers": 1, "store": folder / "store", "out": folder / "out"}
    return orchestrator.search(
        table(24_000), "value", **TPE, **where, progress=False
    ), folder / "out"


@pytest.mark.exactness
def test_twenty_trials_are_the_same_on_one_and_three_workers(done, search, replay):
    one, out = done
    three = search(shuffled(table(24_000)), "value", **TPE, workers=3)
    assert one.manifest.result == three.manifest.result
    assert [r.manifest.result for r in one.runs] == [r.manifest.result for r in three.runs]
    for found, workers in ((one, 1), (three, 3)):
        assert {len(run.manifest.provenance.ranks) for run in found.runs} == {1}
        assert len({run.manifest.provenance.ranks[0].worker for run in found.runs}) == workers
    trials = one.trials
    assert set(trials["state"]) == {"complete", "pruned"}
    assert trials["model"].nunique() > 15
    assert one.manifest.result.best == trials.query("state == 'complete'")["value"].idxmin()
    alone = replay(out / "manifest.json", workers=3)
    assert (alone.identical, alone.model, alone.ranks) == (True, one.best.digest, 3)


def test_it_prunes_what_optunas_median_pruner_would(done):
    found = done[0]
    study, asked = optuna.create_study(pruner=optuna.pruners.MedianPruner(4)), []
    for number, (run, state) in enumerate(zip(found.runs, found.trials["state"], strict=True)):
        trial, values, stopped = study.ask(), list(run.history["validation_rmse"]), None
        for rounds, value in enumerate(values, 1):
            trial.report(value, rounds)
            stopped = stopped or (rounds if rounds in (2, 4, 6) and trial.should_prune() else None)
        assert stopped == (len(values) if state == "pruned" else None)
        asked.append(
            (trial, None, optuna.trial.TrialState.PRUNED) if stopped else (trial, values[-1])
        )
        while number % 4 == 3 and asked:
            study.tell(*asked.pop(0))


@pytest.mark.thorough
def test_each_trial_is_an_ordinary_run(done, train, tmp_path):
    found, out = done
    listed = orchestrator.list_runs(store=out.parent / "store")
    assert {run.model for run in listed} == set(found.trials["model"])
    pruned = found.trials.query("state == 'pruned'").index[0]
    for run in (found.best, orchestrator.load(out / f"trials/{pruned}")):
        assert train(workflow=run.workflow, store=out.parent / "store").digest == run.digest
        params, rounds = run.workflow.params, run.workflow.rounds
        fresh = train(
            table(24_000), "value", features=FEATURES, validation=0.15, params=params, rounds=rounds
        )
        assert fresh.manifest.result == run.manifest.result


@pytest.mark.thorough
def test_a_search_that_was_stopped_goes_on(done, search):
    class Stop(Exception):
        pass

    def stop(event):
        if isinstance(event, Progress) and event.stage == "Trials" and event.done == 14:
            raise Stop

    with pytest.raises(Stop):
        search(table(24_000), "value", **TPE, progress=stop)
    again = search(table(24_000), "value", **TPE)
    assert again.manifest.result == done[0].manifest.result
    assert all(run.cached for run in again.runs[:12])
    assert not all(run.cached for run in again.runs[16:])


@pytest.mark.thorough
def test_the_search_replays_and_is_drawn(done, replay, tmp_path):
    found, out = done
    verdict = replay(out / "search.json", workers=1)
    assert (verdict.identical, verdict.model, verdict.trials) == (True, found.best.digest, 20)
    assert orchestrator.verify(out / "search.json", expect=found.manifest.digest).ok
    assert orchestrator.report(out / "search.json", tmp_path / "page.html", validate=False).ok
    page = (tmp_path / "page.html").read_text()
    assert page.count("<title>Trial ") == 20 * 4
    assert f"Trial {found.manifest.result.best} wins" in page
    shutil.copy(out / "search.json", tmp_path)
    assert orchestrator.verify(tmp_path / "search.json").ok  # the store has the trials
    with pytest.raises(InputError, match="Its winner is"):
        orchestrator.load(out / "search.json")


def _edited(trials, number, **changes):
    return {
        "trials": [
            t.model_copy(update=changes) if at == number else t for at, t in enumerate(trials)
        ]
    }


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda r: {"best": (r.best + 1) % 20}, "values, pruning and winner"),
        (lambda r: _edited(r.trials, 2, value=0.1), "values, pruning and winner"),
        (lambda r: _edited(r.trials, 2, params=r.trials[3].params), "was not run as"),
        (lambda r: {"search": r.search.model_copy(update={"seed": 1})}, "does not choose"),
        (lambda r: {"search": r.search.model_copy(update={"pruning": False})}, "was not run as"),
        (lambda r: {"maximize": True}, "do not fit"),
    ],
)
def test_an_edited_search_is_caught_though_resealed(edit, problem, done, tmp_path):
    manifest = done[0].manifest
    result = manifest.result.model_copy(update=edit(manifest.result))
    (tmp_path / "search.json").write_bytes(
        SearchManifest.seal(result, manifest.provenance).to_json()
    )
    assert problem in " ".join(orchestrator.verify(tmp_path / "search.json").problems)


@pytest.mark.thorough
def test_other_rows_or_another_optuna_are_named(search, replay, frame, monkeypatch):
    found = search(frame, "value", **SMALL)
    monkeypatch.setattr("orchestrator.tuning.study.OPTUNA_VERSION", "99")
    verdict = replay(found, workers=1)
    assert (verdict.identical, [change.kind for change in verdict.changes]) == (True, ["packages"])
    verdict = replay(found, frame[1:], workers=1)
    assert (verdict.identical, verdict.differing_trial) == (False, found.manifest.result.best)


@pytest.mark.thorough
def test_a_grid_tries_each_point_and_loads_the_rows_once_for_each_worker(search, frame, loads):
    space = {"max_depth": {"low": 1, "high": 3}, "eta": {"low": 0.1, "high": 0.3, "step": 0.2}}
    found = search(frame, "kind", **SMALL | {"space": space}, metric="auc", pruning=False)
    assert loads()[-3:] == [(0, 0), (1, 0), (1, 0)]
    points = sorted(zip(found.trials["max_depth"], found.trials["eta"], strict=True))
    assert points == [(depth, eta) for depth in (1, 2, 3) for eta in (0.1, 0.3)]
    assert found.best.metrics["validation"]["auc"] == found.trials["value"].max()


@pytest.mark.thorough
def test_a_kept_matrix_changes_no_trial(search, train, frame, tmp_path):
    space = {"max_bin": [8, 64], "subsample": [1, 0.5], "n_estimators": [1, 3]}
    common = {"features": FEATURES, "validation": 0.3, "exposure": "years"}
    poisson = {"objective": "count:poisson"}
    found = search(
        frame,
        "count",
        **common,
        params=poisson,
        space=space,
        sampler="grid",
        pruning=False,
        workers=1,
    )
    for trial in found.manifest.result.trials:
        fresh = train(
            frame, "count", **common, params=poisson | trial.params, store=tmp_path / "fresh"
        )
        assert fresh.digest == trial.model
    assert orchestrator.verify(found).ok


@pytest.mark.thorough
def test_trials_that_do_not_fit_one_worker_use_them_all(
    search, frame, monkeypatch, events, tmp_path
):
    beside = search(frame, "value", **SMALL, store=tmp_path / "beside")
    monkeypatch.setattr("orchestrator.tuning.waves.rooms", lambda _, workers: [1.0] * len(workers))
    across = search(frame, "value", **SMALL, workers=3)
    assert [len(run.manifest.provenance.ranks) for run in across.runs] == [3, 3]
    assert across.manifest.result == beside.manifest.result
    assert "does not fit on one worker" in " ".join(notices(events))


@pytest.mark.thorough
def test_pinned_trials_do_not_depend_on_the_workers(search, frame, replay, tmp_path):
    common = SMALL | {
        "params": {"objective": "reg:absoluteerror"},
        "guarantee": "pinned",
        "sampler": "random",
        "trials": 4,
    }
    one, three = (
        search(frame, "value", **common, workers=n, store=tmp_path / str(n)) for n in (1, 3)
    )
    assert one.manifest.result == three.manifest.result
    assert replay(three).identical
    assert dask.config.get("scheduler", None) is None


def test_a_trial_that_goes_on_from_anothers_rounds_is_not_called_resumed(search, frame, events):
    options = SMALL | {"rounds": None, "space": {"rounds": [2, 4]}, "batch": 1, "workers": 1}
    found = search(frame, "value", **options)
    assert [run.manifest.provenance.resumed_from for run in found.runs] == [None, 2]
    assert "Resuming" not in " ".join(notices(events))


def test_a_metric_of_ones_own_can_decide(search, frame, replay):
    found = search(frame, "value", **SMALL, metric=own_code.close, maximize=True)
    assert found.best.metrics["validation"]["custom_close"] == found.trials["value"].max()
    assert replay(found, metric=own_code.close, workers=1).identical


def test_a_trial_that_diverges_is_left_out(search, frame, replay, tmp_path):
    common = SMALL | {"guard": "stop", "space": {"eta": [0.5, 50]}}
    found = search(frame, "value", **common, out=tmp_path / "out")
    assert dict(zip(found.trials["eta"], found.trials["state"], strict=True)) == {
        0.5: "complete",
        50: "diverged",
    }
    assert json.dumps(found.summary())
    verdict = replay(tmp_path / "out/search.json", workers=1)
    assert (verdict.identical, len(verdict.diverged)) == (True, 1)
    with pytest.raises(DivergedError, match="No trial can win"):
        search(frame, "value", **common | {"space": {"eta": [50]}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": None, "sampler": None}, "nothing to search over"),
        ({"validation": None}, "needs validation data"),
        ({"space": {"max_dept": [1]}}, 'Did you mean "max_depth"'),
        ({"space": {"subsample": {"low": 0, "high": 1}}}, "^space: subsample is"),
        ({"space": {"eta": {"low": 0.1, "hi": 1}}}, "search.space.eta.hi"),
        ({"space": {"eta": {"low": 1, "high": 0.1}}}, "low should be below high"),
        ({"space": {"eta": 0.1}}, "a list of values, or a range"),
        ({"space": {"eta": {"low": 0.1, "high": 1}}}, "a grid needs"),
        ({"space": {"eta": [1], "learning_rate": [2]}}, "lists eta twice"),
        ({"space": {"objective": ["reg:gamma"]}}, "cannot be searched over"),
        ({"space": {"seed": {"low": 0, "high": 10**9}}}, "The limits are"),
        ({"metric": "rsme"}, '^metric: .* Did you mean "rmse"'),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(options, message, search, frame):
    with pytest.raises(InputError, match=message):
        search(frame, "value", **SMALL | options)


def test_a_parameter_that_defines_the_metric_needs_another_metric(search, frame):
    options = SMALL | {"space": {"tweedie_variance_power": [1.1, 1.9]}}
    options |= {"params": {"objective": "reg:tweedie"}}
    with pytest.raises(InputError, match="also defines the metric tweedie-nloglik"):
        search(frame, "claim", **options)
    found = search(frame, "claim", **options, metric="tweedie-nloglik@1.1")
    assert len({trial.value for trial in found.manifest.result.trials} - {None}) == 2
    assert orchestrator.verify(found).ok


def test_verify_checks_the_files_beside_a_search(search, frame, tmp_path):
    found = search(frame, "value", **SMALL, out=(out := tmp_path / "out"))
    assert orchestrator.verify(out / "search.json").ok
    loser = 1 - found.manifest.result.best
    found.runs[loser].save(out)
    (out / f"trials/{loser}/model.ubj").write_bytes(b"junk")
    first, second = orchestrator.verify(out / "search.json").problems
    assert f"trial {loser} is not the recorded" in first
    assert "is not the search's winner" in second
