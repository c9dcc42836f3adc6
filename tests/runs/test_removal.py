"""rm gives up a claim, and a run goes with its last one."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator import DamagedError, InputError
from orchestrator.cli.entry import app
from orchestrator.store import run_claims
from orchestrator.store.store import Store
from tests import generated
from tests.recovery.stored import MadeUp, files

RUN = MadeUp()
EMPTY = {".gitignore", "store.json"}


@pytest.fixture
def become(monkeypatch):
    return lambda user: monkeypatch.setenv("LOGNAME", user)


@pytest.fixture
def ask(train, become, tmp_path):
    """Ask for one and the same run, as a user."""
    source = generated.write(generated.table(200), tmp_path / "rows", 1, "parquet")

    def ask(user, out=None, **options):
        become(user)
        options = {"features": ["x"], "rounds": 2, "out": out and tmp_path / out} | options
        return train(source, "value", **options)

    return ask


def listed(store):
    return [(run.user, run.tags) for run in orchestrator.list_runs(store=store)]


def left_after_gc(store):
    orchestrator.gc(store=store)
    return set(files(Store.at(store)))


@pytest.mark.parametrize("leaving", ["ann", "bob"])
@pytest.mark.parametrize("by", ["folder", pytest.param("id", marks=pytest.mark.thorough)])
def test_a_colleagues_run_outlives_mine(ask, become, store, tmp_path, capsys, leaving, by):
    runs = {user: ask(user, user, tags={"of": user}) for user in ("ann", "bob")}
    (staying,), id = runs.keys() - {leaving}, runs["ann"].manifest.result.run
    become(leaving)
    target = tmp_path / leaving if by == "folder" else id[:8]
    assert orchestrator.rm(target, store=store) == id
    assert f'"{staying}"' in capsys.readouterr().err
    for again in (target, tmp_path / staying):
        with pytest.raises(InputError, match=f'no claim on run {id[:12]}.*"{staying}" has a claim'):
            orchestrator.rm(again, store=store)
    orchestrator.gc(store=store)
    assert orchestrator.verify(tmp_path / staying).ok
    assert listed(store) == [(staying, {"of": staying})]
    assert Store.at(store).children("checkpoints")
    assert Store.at(store).finished(id)[0] == runs["ann"].manifest
    become(staying)
    orchestrator.rm(tmp_path / staying)
    assert listed(store) == []
    assert left_after_gc(store) == EMPTY


def test_my_champion_outlives_my_scratch_run_and_a_copy(ask, store, tmp_path):
    id = ask("ann", "champion").manifest.result.run
    ask("ann", "scratch")
    answer = CliRunner().invoke(app, ["rm", str(tmp_path / "scratch"), "--json"]).stdout
    (reason,) = json.loads(answer)["stays"]
    assert reason.startswith("1 other command(s) of yours")
    with pytest.raises(InputError, match="no claim"):
        orchestrator.rm(tmp_path / "scratch")
    shutil.copytree(tmp_path / "champion", tmp_path / "copy")
    with pytest.raises(InputError, match=r"copy is a copy of .*champion"):
        orchestrator.rm(tmp_path / "copy")
    orchestrator.gc(store=store)
    assert orchestrator.verify(tmp_path / "champion").ok
    shutil.rmtree(tmp_path / "champion")  # now it has been moved
    assert orchestrator.rm(tmp_path / "copy") == id
    assert left_after_gc(store) == EMPTY


def test_a_folder_that_was_left_alone_stands_for_each_command_into_it(ask, become, store, tmp_path):
    for user in ("ann", "ann", "bob"):
        assert ask(user, "out").manifest.provenance.user == "ann"
    orchestrator.rm(tmp_path / "out")
    assert listed(store) == [("ann", {})]
    become("ann")
    orchestrator.rm(tmp_path / "out")
    assert listed(store) == []
    ask("ann", "out")  # the store now lacks the folder's manifest
    orchestrator.rm(tmp_path / "out")
    assert left_after_gc(store) == EMPTY


def test_a_colleague_at_work_keeps_the_checkpoints_and_rows(ask, become, store):
    def stop(event):
        if isinstance(event, orchestrator.Progress) and event.stage == "Training":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ask("bob", progress=stop)
    (begun,) = orchestrator.list_runs(store=store)
    assert (begun.user, begun.finished) == ("bob", None)
    become("ann")
    with pytest.raises(InputError, match='"bob" has begun it'):
        orchestrator.rm(begun.run, store=store)
    orchestrator.rm(ask("ann"))
    assert {name.partition("/")[0] for name in left_after_gc(store)} >= {"chunks", "checkpoints"}
    assert listed(store) == [("bob", {})]
    orchestrator.rm(ask("bob"))
    assert left_after_gc(store) == EMPTY


@pytest.mark.thorough
def test_a_parent_stays_for_a_colleagues_child_and_a_copy_is_the_copiers(
    ask, become, store, tmp_path
):
    parent = ask("ann", "parent")
    child = ask("bob", parent=parent)
    become("ann")
    with pytest.raises(InputError, match="continues this one"):
        orchestrator.rm(parent)
    orchestrator.rm(named := ask("cat"))
    assert named.manifest in Store.at(store).manifests(parent.manifest.result.run)
    assert orchestrator.verify(child).ok
    other = tmp_path / "other"
    orchestrator.rm(ask("bob", parent=parent, store=other))
    orchestrator.rm(parent.manifest.result.run, store=other)
    assert left_after_gc(other) == EMPTY


@pytest.fixture
def shared(store, become):
    """A store in which Ann and Bob have claims on one run. It gives their manifests' files."""
    stored, paths = Store.prepare(store), {}
    RUN.begin(stored)
    for user in ("ann", "bob"):
        become(user)
        stored.put_run(manifest := RUN.manifest(finished=user), RUN.model)
        paths[user] = store / "runs" / RUN.id / f"{manifest.digest}.json"
    return paths


def test_anybodys_claim_ends_by_naming_the_stores_own_file_or_folder(shared, become, store):
    become("owner")
    with pytest.raises(InputError, match=f"give rm its folder, {store}/runs/{RUN.id}"):
        orchestrator.rm(RUN.id, store=store)
    orchestrator.rm(shared["ann"])
    become("ann")
    with pytest.raises(InputError, match=r'stays. User "bob" has a claim on it. To'):
        orchestrator.rm(RUN.id, store=store)
    Store.at(store).write(f"signed/{RUN.id}/signature", b"")
    orchestrator.rm(store / "runs" / RUN.id)
    assert left_after_gc(store) == EMPTY


def test_a_colleagues_damaged_manifest_still_counts(shared, store):
    shared["ann"].write_bytes(b"{")
    orchestrator.rm(RUN.id, store=store)
    with pytest.raises(InputError, match='"ann" has a claim'):
        orchestrator.rm(RUN.id, store=store)
    with pytest.raises(DamagedError, match=str(shared["ann"])):
        orchestrator.gc(store=store)
    orchestrator.rm(shared["ann"])
    assert left_after_gc(store) == EMPTY


def test_without_notes_a_claim_is_that_of_the_manifests_user(shared, become, store):
    for note in store.glob("runs/*.claim"):
        note.unlink()
    with pytest.raises(InputError, match='"ann" has a claim'):
        orchestrator.rm(RUN.id, store=store)
    become("ann")
    orchestrator.rm(RUN.id, store=store)
    assert left_after_gc(store) == EMPTY


def test_a_claim_that_is_made_during_rm_stays(shared, store, monkeypatch):
    def late(self, run):
        self.put_run(RUN.manifest("late"), RUN.model)
        drop(self, run)

    drop = Store.drop_unclaimed
    monkeypatch.setattr(Store, "drop_unclaimed", late)
    orchestrator.rm(store / "runs" / RUN.id)
    assert Store.at(store).finished(RUN.id)[0] == RUN.manifest("late")


def test_gc_removes_the_notes_of_a_run_that_has_gone(shared, store):
    run_claims.note_begun(Store.at(store), RUN.id)
    shutil.rmtree(store / "runs" / RUN.id)
    assert left_after_gc(store) == EMPTY


@pytest.mark.thorough
def test_trials_and_folds_are_claimed_as_runs_are(client, become, store, tmp_path):
    options = {"features": ["x"], "rounds": 2, "client": client, "store": store, "progress": False}
    table, space = generated.table(200), {"max_depth": [2, 3]}
    for user in ("ann", "bob", "bob"):
        become(user)
        orchestrator.cv(table, "value", folds=2, out=tmp_path / user / "cv", **options)
        search = {"space": space, "sampler": "grid", "validation": 0.2}
        orchestrator.search(table, "value", out=tmp_path / user / "search", **search, **options)
    parts = ("cv/fold-0", "cv/fold-1", "search/trials/0", "search/trials/1")
    for part in parts:
        orchestrator.rm(tmp_path / "bob" / part)
    orchestrator.gc(store=store)
    assert listed(store) == [("ann", {})] * 4
    assert all(orchestrator.verify(tmp_path / "ann" / part).ok for part in parts)


def test_no_saved_copy_takes_the_rows_of_another(ask, client, store, tmp_path):
    options = {"features": ["x"], "rounds": 1, "client": client, "workers": 1, "store": store}
    options |= {"data": generated.table(200), "label": "value", "progress": False}
    run = ask("ann")
    folds = orchestrator.cv(**options, folds=2, out=tmp_path / "folds")
    found = orchestrator.search(**options, space={"eta": [0.1, 0.2]}, trials=2, validation=0.2)
    for made, name in ((run, "run"), (folds, "folds"), (found, "search")):
        if made is not folds:
            made.save(tmp_path / name)
        made.save(tmp_path / f"{name}-copy")
    for copy in ("run-copy", "folds-copy/fold-1", "search-copy", "search-copy/trials/0"):
        with pytest.raises(InputError, match="is a copy of"):
            orchestrator.rm(tmp_path / copy)
    shutil.rmtree(tmp_path / "search-copy")
    assert orchestrator.rm(tmp_path / "search") == found.best.manifest.result.run
