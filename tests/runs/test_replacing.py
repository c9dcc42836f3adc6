"""A save destroys no file of the user's, and however it ends, the folder opens as one whole run."""

import errno
import io
import os
import secrets
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from types import SimpleNamespace

import fsspec
import pytest
import xgboost

import orchestrator
from orchestrator import InputError, StoreError
from tests.generated import FEATURES, table
from tests.store.test_s3_faults import s3, server, set_policy  # noqa: F401

ROWS = table(200)


@pytest.fixture(scope="module")
def made(client, tmp_path_factory):
    """Two searches, whose trials serve as runs, and the options that made them."""
    store = tmp_path_factory.mktemp("saved") / "store"
    options = {"features": FEATURES, "client": client, "workers": 1, "store": store}
    options |= {"label": "value", "progress": False}
    search = partial(orchestrator.search, ROWS, space={"max_depth": [1, 2]}, sampler="grid")
    old, new = (search(rounds=rounds, validation=0.2, **options) for rounds in (1, 2))
    cached = orchestrator.train(ROWS, rounds=2, validation=0.2, params=new.best_params, **options)
    assert cached.trained_by == new.best.manifest
    return SimpleNamespace(old=old, new=new, cached=cached, options=options)


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def after_each_change(save, out, monkeypatch):
    """Return a copy of the folder as a kill after each rename or removal would leave it."""
    copies = []

    def watched(change):
        def call(*paths, **others):
            change(*paths, **others)
            if str(paths[-1]).startswith(str(out)):
                copies.append(shutil.copytree(out, out.with_name(f"killed-{len(copies)}")))

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched(os.replace))
        patch.setattr(os, "remove", watched(os.remove))
        save(out)
    return copies


@pytest.mark.parametrize("before", ["nothing", "another", "its trainer", "a cached one"])
def test_a_run_killed_at_any_step_opens_whole_and_can_be_saved_again(
    made, before, tmp_path, monkeypatch
):
    old, new = {
        "nothing": (None, made.cached),
        "another": (made.old.best, made.cached),
        "its trainer": (made.new.best, made.cached),
        "a cached one": (made.cached, made.old.best),
    }[before]
    (out := tmp_path / "out").mkdir()
    (out / "notes.txt").write_text("mine")
    if old:
        old.save(out)
    seen = set()
    for folder in after_each_change(new.save, out, monkeypatch):
        if (model := folder / "model.ubj").exists():
            run = orchestrator.load(folder)
            seen.add(run.manifest.digest)
            assert orchestrator.verify(folder / "manifest.json", data=False).ok
            assert xgboost.Booster(model_file=model).save_raw() == run.booster.save_raw()
        new.save(folder)
        assert contents(folder) == contents(out)
    assert seen - {old and old.manifest.digest} == {new.manifest.digest}
    assert set(contents(out)) - {"trained-by.json"} == {"notes.txt", "manifest.json", "model.ubj"}


def test_a_search_killed_at_any_step_is_the_old_or_the_new(made, tmp_path, monkeypatch):
    made.old.save(out := tmp_path / "out")
    seen = []
    for folder in after_each_change(made.new.save, out, monkeypatch):
        found = orchestrator.verify(folder / "search.json", data=False)
        assert found.problems == []
        seen.append(found.manifest)
        made.new.save(folder)
        assert contents(folder) == contents(out)
    assert list(dict.fromkeys(seen)) == [made.old.manifest.digest, made.new.manifest.digest]


@pytest.mark.parametrize("call", ["open", "replace", "remove"])
def test_a_save_that_fails_leaves_the_files_as_they_were(made, call, tmp_path, monkeypatch):
    made.old.save(out := tmp_path / "out")
    made.cached.save(out / "trials/0")
    before, real = contents(out), getattr(os, call)
    for failing in count():

        def full(*given, calls=count(), failing=failing, **others):  # noqa: B008
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*given, **others)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, full)
            try:
                made.new.save(out)
            except StoreError as error:
                message = str(error)
            else:
                break
        assert "No space left" in message
        assert contents(out) == before
    assert failing > 3
    assert orchestrator.verify(out / "search.json", expect=made.new.manifest.digest, data=False).ok


def test_saves_at_once_leave_one_whole_search_with_its_modes(made, tmp_path):
    made.old.save(out := tmp_path / "out")
    for name in ("manifest.json", "model.ubj"):
        (out / name).chmod(0o640)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda search: search.save(out), [made.new, made.old] * 6))
    assert orchestrator.verify(out / "search.json", data=False).ok
    assert not [name for name in contents(out) if "saving" in name]
    modes = {stat.S_IMODE((out / name).stat().st_mode) for name in ("manifest.json", "model.ubj")}
    assert modes == {0o640}


def commands(made, tmp_path):
    """The commands, on a table that cannot be read: they must be refused before they try."""
    (broken := tmp_path / "broken.parquet").write_text("no table")
    options = made.options | {"out": tmp_path / "out"}
    search = {"space": {"max_depth": [1, 2]}, "validation": 0.2}
    return {
        "train": partial(orchestrator.train, broken, **options),
        "cv": partial(orchestrator.cv, broken, folds=2, predictions=False, **options),
        "search": partial(orchestrator.search, broken, **search, **options),
        "replay": partial(orchestrator.replay, made.cached, broken, out=tmp_path / "out"),
        "Run.save": partial(made.old.best.save, tmp_path / "out"),
        "SearchRun.save": partial(made.old.save, tmp_path / "out"),
    }


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train", name) for name in ("manifest.json", "model.ubj", "last-sound/model.ubj")),
        *(("cv", name) for name in ("predictions.parquet", "fold-1/manifest.json")),
        *(("search", name) for name in ("search.json", "model.ubj", "trials/1/model.ubj")),
        ("replay", "model.ubj"),
        *(("Run.save", name) for name in ("manifest.json", "model.ubj", "trained-by.json")),
        ("Run.save", "model.ubj/part-0"),
        ("SearchRun.save", "trials/1/manifest.json"),
    ],
)
def test_a_file_of_the_users_is_refused_before_any_work(made, command, name, tmp_path):
    (file := tmp_path / "out" / name).parent.mkdir(parents=True)
    file.write_text('{"format": 1}')
    with pytest.raises(InputError, match=f"out/{name.removesuffix('/part-0')} is not .* Move it"):
        commands(made, tmp_path)[command]()
    assert contents(tmp_path / "out") == {name: b'{"format": 1}'}


def test_a_model_that_the_manifest_does_not_record_is_the_users(made, tmp_path):
    made.old.best.save(out := tmp_path / "out")
    made.new.best.booster[:1].save_model(out / "model.ubj")
    before = contents(out)
    with pytest.raises(InputError, match=r"model\.ubj is not the model of a manifest\.json"):
        made.old.best.save(out)
    assert contents(out) == before


def test_a_file_that_appears_during_the_work_is_spared(made, tmp_path):
    def plant(_event):
        (tmp_path / "manifest.json").write_text("mine")

    with pytest.raises(InputError, match="Move it away"):
        orchestrator.train(ROWS, rounds=1, out=tmp_path, **made.options | {"progress": plant})
    assert contents(tmp_path) == {"manifest.json": b"mine"}


@pytest.mark.thorough
def test_folds_replace_only_folds_and_their_own_predictions(made, tmp_path, monkeypatch):
    cv, out = partial(orchestrator.cv, rounds=1, **made.options), tmp_path / "out"
    cv(ROWS, folds=3, out=out)
    assert stat.S_IMODE((out / "predictions.parquet").stat().st_mode) == 0o600
    (out / "fold-3").mkdir()
    (out / "fold-3/manifest.json").write_text("mine")
    with pytest.raises(InputError, match="is an input of this call"):
        cv(out / "*.parquet", folds=2, out=out)
    two = cv(ROWS, folds=2)
    for folder in after_each_change(two.save, out, monkeypatch):
        assert all(orchestrator.verify(folder / f"fold-{n}", data=False).ok for n in (0, 1))
        two.save(folder)
        assert contents(folder) == contents(out)
    assert {name.partition("/")[0] for name in contents(out)} == {
        "cv.json",
        *("fold-0", "fold-1", "fold-3", "predictions.parquet"),
    }
    made.cached.predict_to(ROWS, out / "predictions.parquet")
    with pytest.raises(InputError, match="is not the predictions of a cross-validation"):
        two.save(out)


def test_no_output_replaces_an_input(made, tmp_path):
    (tmp_path / "rows").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "rows")
    ROWS.to_parquet(part := tmp_path / "rows/0.parquet")
    ROWS.to_csv(source := tmp_path / "rows.csv.zip", index=False)
    run = orchestrator.train(source, rounds=1, **made.options)
    orchestrator.export(run, bundle := tmp_path / "rows/run.zip")
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    (named := tmp_path / "manifest.html").write_bytes(run.manifest.to_json())
    before = contents(tmp_path)
    for command in (
        partial(orchestrator.export, run, source),
        partial(orchestrator.export, bundle, tmp_path / "link/run.zip", data=False),
        partial(orchestrator.report, named, named),
        partial(run.predict_to, tmp_path / "rows/*.parquet", part),
        partial(run.predict_to, tmp_path / "link/0.parquet", part),
    ):
        with pytest.raises(InputError, match="the output would replace it"):
            command()
    assert contents(tmp_path) == before


def in_bucket(out):
    return orchestrator.verify(f"{out}/search.json", data=False)


@pytest.mark.slow
@pytest.mark.extras
def test_in_a_bucket_a_save_that_is_cut_off_leaves_the_old_or_the_new(made, s3):  # noqa: F811
    seen = set()
    for last in range(0, 30, 2):
        made.old.save(out := f"s3://bucket/{secrets.token_hex(4)}")
        changes = count()

        def cut_off(method, _path, changes=changes, last=last):
            return method not in ("GET", "HEAD") and next(changes) >= last and "InternalError"

        s3.fault = cut_off
        with suppress(StoreError):
            made.new.save(out)
        s3.fault = lambda *_: None
        seen.add((in_bucket(out).ok, in_bucket(out).manifest))
        assert orchestrator.verify(out, data=False).ok
        made.new.save(out)
        assert not [name for name in s3.files.find(out) if "saving" in name]
    assert seen == {(True, made.old.manifest.digest), (True, made.new.manifest.digest)}


@pytest.mark.slow
@pytest.mark.extras
def test_in_a_bucket_two_saves_at_once_leave_one_and_spare_others_files(made, s3, monkeypatch):  # noqa: F811
    for _ in range(3):
        out = f"s3://bucket/{secrets.token_hex(4)}"
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(orchestrator.SearchRun.save, [made.old, made.new], [out, out]))
        assert in_bucket(out).ok
    set_policy(s3, out.rpartition("/")[2])
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": s3.url, "anon": True})
    for search in (made.old, made.new):  # deletes are refused
        search.save(out)
        assert (in_bucket(out).ok, in_bucket(out).manifest) == (True, search.manifest.digest)
    s3.files.pipe(f"{out}/model.ubj", b"mine")
    with pytest.raises(InputError, match="Move it away"):
        made.cached.save(out)
    assert s3.files.cat(f"{out}/model.ubj") == b"mine"


def test_a_link_in_the_folder_is_replaced_and_the_run_that_it_led_to_stays(made, tmp_path):
    made.old.best.save(tmp_path / "first")
    (out := tmp_path / "out").mkdir()
    for name in ("manifest.json", "model.ubj"):
        (out / name).symlink_to(tmp_path / "first" / name)
    made.new.best.save(out)
    digests = [orchestrator.load(tmp_path / name).digest for name in ("first", "out")]
    assert digests == [made.old.best.digest, made.new.best.digest]


def test_a_zip_that_gains_rows_becomes_private_and_one_that_had_them_keeps_its_mode(made, tmp_path):
    modes, bundle = [], tmp_path / "run.zip"
    orchestrator.export(made.cached, bundle, data=False)
    for _ in range(2):
        bundle.chmod(0o644)
        orchestrator.export(made.cached, bundle)
        modes.append(stat.S_IMODE(bundle.stat().st_mode))
    assert modes == [0o600, 0o644]


def test_a_file_that_cannot_be_read_is_not_called_the_users(made, tmp_path, monkeypatch):
    made.old.best.save(tmp_path)
    monkeypatch.setattr(os, "access", lambda _path, mode: mode != os.R_OK)  # root may read all
    with pytest.raises(StoreError, match=r"cannot be read, .* chmod g\+r"):
        made.new.best.save(tmp_path)


def test_an_export_without_rows_needs_no_right_to_the_store(made, tmp_path, monkeypatch):
    made.old.save(out := tmp_path / "out")

    def guarded(path, *others, opened=io.FileIO):
        if path.startswith(str(made.options["store"])):
            raise PermissionError(errno.EACCES, "Permission denied")
        return opened(path, *others)

    monkeypatch.setattr("orchestrator.store.folder.io", SimpleNamespace(FileIO=guarded))
    for source in (out / "trials/0", out / "search.json"):
        orchestrator.export(source, tmp_path / "bare.zip", data=False)
        assert orchestrator.verify(tmp_path / "bare.zip", data=False).ok
        with pytest.raises(StoreError, match=r"Permission denied\. A store is for its owner"):
            orchestrator.export(source, tmp_path / "whole.zip")
