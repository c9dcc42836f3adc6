"""A command whose store loses files ends with runs that can be replayed, or with an error."""

import shutil
from contextlib import nullcontext

import pytest

import orchestrator
from orchestrator import DamagedError, Notice, Progress, StoreError
from orchestrator.ingest import shuffle
from orchestrator.records.base import sha256
from orchestrator.store.store import Store
from orchestrator.training import pipeline, prepare, recording, session
from tests import forgery, generated

TABLE = generated.table(300)
SMALL = {"features": ["x", "shop"], "rounds": 3}
PARTS = ["chunks", "chunks/*/features/c.0.0", "chunks/*/key", "datasets", "bins", "store.json"]
LOSSES = ["", *(pytest.param(part, marks=pytest.mark.thorough) for part in PARTS)]


def lose(store, pattern):
    found = list(store.glob(pattern)) if pattern else [store]
    assert found
    for path in found:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def losing(monkeypatch, store):
    """Remove files from the store once, just before the given call of a function."""

    def losing(pattern, module=recording, function="finish_model", call=1):
        def after_the_loss(*given):
            calls.append(function)
            if len(calls) == call:
                lose(store, pattern)
            return original(*given)

        original, calls = getattr(module, function), []
        monkeypatch.setattr(module, function, after_the_loss)

    return losing


def trainings(events):
    starts = (e for e in events if isinstance(e, Progress) and e.stage == "Training")
    return sum(event.done == 0 for event in starts)


def assert_whole(run, store):
    assert orchestrator.verify(run).problems == []
    stored, result = Store.at(store), run.manifest.result
    assert run.manifest in stored.manifests(result.run)
    assert sha256(stored.model(result.model.sha256)) == result.model.sha256
    assert all(stored.dataset(dataset.id) == dataset for dataset in result.datasets)


@pytest.mark.parametrize("pattern", LOSSES)
def test_what_goes_during_the_rounds_is_put_back(train, losing, store, events, pattern):
    losing(pattern)
    run = train(TABLE, "value", **SMALL)
    assert_whole(run, store)
    assert (trainings(events), run.cached) == (1, False)
    assert Store.at(store).manifests(run.manifest.result.run) == [run.manifest]
    assert store.stat().st_mode & 0o777 == 0o700


@pytest.mark.thorough
def test_a_sort_that_loses_its_files_starts_again(train, losing, store, tmp_path):
    source = generated.write(TABLE, tmp_path / "rows", 3, "csv")
    losing("", shuffle, "too_wide")
    assert_whole(train(source, "value", **SMALL), store)


def test_trees_that_could_not_be_scored_are_not_grown_again(train, losing, store, events):
    losing("")
    run = train(TABLE, "value", holdouts={"later": generated.table(50, 1)}, **SMALL)
    assert_whole(run, store)
    assert (trainings(events), run.cached) == (1, False)


@pytest.mark.thorough
@pytest.mark.parametrize("pattern", ["models", "runs"])
def test_a_run_that_goes_once_it_is_recorded_is_put_back(train, losing, store, pattern):
    losing(pattern, session.Session, "restore_runs")
    assert_whole(train(TABLE, "value", **SMALL), store)


def test_prepared_rows_that_go_are_an_error_and_the_trees_stay(
    train, losing, client, store, events
):
    def prepared():
        return orchestrator.prepare(
            TABLE, "value", features=["x"], client=client, store=store, progress=False
        )

    data = prepared()
    losing("")
    with pytest.raises(DamagedError, match=r"have gone from the store .* Prepare the data again"):
        train(data, rounds=3)
    assert_whole(train(prepared(), rounds=3), store)
    assert trainings(events) == 1


@pytest.mark.parametrize(("call", "fails"), [(1, False), (2, True)])
def test_prepare_reads_again_or_fails(losing, client, store, call, fails):
    losing("", prepare, "restore_datasets", call)
    with pytest.raises(DamagedError, match="same call") if fails else nullcontext():
        orchestrator.prepare(TABLE, "value", features=["x"], client=client, store=store)
    assert bool(Store.at(store).children("chunks")) != fails


@pytest.mark.thorough
@pytest.mark.parametrize("lost", ["all", "model", "rows"])
def test_the_loss_of_a_parents_files_is_an_error(train, losing, replay, store, events, lost):
    def parent():
        return train(generated.table(200, 1), "value", **SMALL)

    result = (first := parent()).manifest.result
    chunk = result.inputs.dataset.chunks[0].id
    losing({"all": "", "model": "models", "rows": f"chunks/{chunk}"}[lost])
    with pytest.raises(StoreError, match="that this one continues have gone"):
        train(TABLE, "value", parent=first, rounds=2)
    events.clear()
    if lost == "rows":
        train(TABLE, "value", parent=first, rounds=2)
        assert any("parents=False" in event.text for event in events if isinstance(event, Notice))
    parent()
    events.clear()
    child = train(TABLE, "value", parent=first, rounds=2)
    assert trainings(events) == 0
    assert replay(child, workers=1).identical


@pytest.mark.thorough
@pytest.mark.parametrize("call", [1, 3])
@pytest.mark.parametrize("work", ["cv", "search"])
def test_earlier_folds_and_trials_are_put_back(losing, client, store, work, call):
    losing("", call=call)
    options = SMALL | {"client": client, "workers": 1, "store": store, "progress": False}
    if work == "cv":
        runs = orchestrator.cv(TABLE, "value", folds=3, **options).folds
    else:
        search = {"space": {"max_depth": [1, 2, 3]}, "sampler": "grid", "batch": 1}
        runs = orchestrator.search(TABLE, "value", validation=0.2, **search, **options).runs
    assert len(runs) == len(orchestrator.list_runs(store=store)) == 3
    for run in runs:
        assert_whole(run, store)
        assert Store.at(store).manifests(run.manifest.result.run) == [run.manifest]


@pytest.mark.thorough
def test_an_estimator_is_kept_whole_too(losing, client, store):
    losing("")
    model = orchestrator.Regressor(n_estimators=2, store=store, workers=1)
    with client.as_current():
        model.fit(TABLE[["x"]], TABLE["value"])
    assert_whole(model.run_, store)


@pytest.mark.thorough
def test_a_repeated_command_mends_a_store_that_it_could_have_answered_from(store, tmp_path):
    source = generated.write(TABLE, tmp_path / "rows", 1, "parquet")
    options = SMALL | {"store": store, "workers": 1, "progress": False}
    orchestrator.train(source, "value", **options)
    for pattern in ("bins", "chunks/*/features/c.0.0"):
        lose(store, pattern)
        assert_whole(orchestrator.train(source, "value", **options), store)


@pytest.mark.thorough
def test_a_stored_model_that_xgboost_must_not_read_is_not_given_out(train, store):
    honest = train(TABLE, "value", **SMALL).manifest
    shutil.rmtree(store / "runs")
    facts = honest.result.model.model_copy(update={"sha256": sha256(b"no model")})
    Store.at(store).put_run(forgery.resealed(honest, model=facts), b"no model")
    assert train(TABLE, "value", **SMALL).manifest.result == honest.result


def test_the_origin_of_the_rows_is_stored_before_they_are_compared(
    train, store, tmp_path, monkeypatch
):
    def stopped(*_):
        raise StoreError("Stopped.")

    monkeypatch.setattr(pipeline, "find_overlap", stopped)
    with pytest.raises(StoreError, match="Stopped"):
        train(generated.write(TABLE, tmp_path / "rows", files=1, format="csv"), "value", **SMALL)
    assert len(Store.at(store).children("origins")) == 1
