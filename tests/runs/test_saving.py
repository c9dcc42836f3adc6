"""Running a finished command again, and who a cached run says trained it."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

import orchestrator
from orchestrator import Notice
from tests.generated import FEATURES, table
from tests.keys import key_pair


def files(folder):
    """Each file's identity. One that is written again gets another, even with the same bytes."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in found}


def notices(events, start):
    found = [e.text for e in events if isinstance(e, Notice) and e.text.startswith(start)]
    events.clear()
    return found


@pytest.fixture
def asked(client, store, events, tmp_path):
    where = {"client": client, "workers": 1, "store": store, "out": tmp_path / "out"}
    return {"label": "value", "features": FEATURES, "rounds": 2, "progress": events.append, **where}


@pytest.mark.thorough
@pytest.mark.extras
def test_an_equal_run_is_left_alone_and_another_is_announced(asked, events, store, tmp_path):
    train, out = partial(orchestrator.train, table(300), **asked), asked["out"]
    first, pair = train(tags={"team": "risk"}), key_pair(tmp_path, "author")
    orchestrator.sign(first, pair.private)
    before, again = files(out), train()
    assert (again.cached, again.manifest, files(out)) == (True, first.manifest, before)
    assert orchestrator.verify(out, expect=again.summary()["manifest"], key=pair.public).ok
    shutil.rmtree(store)
    assert (train().cached, files(out)) == (False, before)
    assert notices(events, "Replacing") == []

    tagged = train(tags={"team": "fraud"})
    [notice] = notices(events, "Replacing an earlier record of this run")
    assert first.manifest.digest[:12] in notice
    assert "Its 1 signature(s) will not hold" in notice
    assert orchestrator.load(out).manifest == tagged.manifest
    (out / "model.ubj").unlink()
    assert orchestrator.verify(out, expect=train().manifest.digest).ok

    train(rounds=3)
    assert len(notices(events, f"Replacing run {first.manifest.result.run[:12]}")) == 1
    assert not (out / "trained-by.json").exists()
    shutil.rmtree(store)  # the saved manifest would name a store that is gone
    train(rounds=3, store=tmp_path / "elsewhere")
    assert orchestrator.verify(out).ok


def test_a_cached_runs_bundle_says_who_trained_it_and_who_asked(asked, monkeypatch, tmp_path):
    monkeypatch.setenv("LOGNAME", "trainer")
    first = orchestrator.train(table(300), **asked | {"out": None})
    monkeypatch.setenv("LOGNAME", "asker")
    orchestrator.train(table(300), **asked)
    out = asked["out"]
    assert orchestrator.load(out).trained_by == first.manifest
    (out / "trained-by.json").write_bytes(first.manifest.to_json().replace(b"trainer", b"boss"))
    assert "trained-by.json is not" in orchestrator.verify(out).problems[0]

    (out / "trained-by.json").unlink()  # as an earlier release saved it
    orchestrator.export(out, tmp_path / "run.zip")
    shutil.rmtree(asked["store"])
    assert orchestrator.report(tmp_path / "run.zip", tmp_path / "r.html", validate=False).ok
    page = (tmp_path / "r.html").read_text()
    assert "trained by trainer on 2" in page
    assert "and taken from the store by asker on 2" in page


@pytest.mark.thorough
def test_equal_folds_are_left_alone(asked, events):
    cv, out = partial(orchestrator.cv, **asked), asked["out"]
    first = cv(table(300), folds=3)
    before, again = files(out), cv(table(300), folds=3)
    assert files(out) == before
    assert [(f.manifest, f.cached) for f in again.folds] == [
        (f.manifest, True) for f in first.folds
    ]
    cv(table(300)[::-1], folds=3)
    changed = {path.name for path, identity in files(out).items() if before[path] != identity}
    assert (changed, notices(events, "Replacing")) == ({"predictions.parquet"}, [])
    cv(table(300), folds=2)
    assert len(notices(events, ("Replacing run", "Removing 1 fold(s)"))) == 3
    assert not (out / "fold-2/manifest.json").exists()


@pytest.mark.thorough
def test_an_equal_search_is_left_alone(asked, events):
    space, out = {"max_depth": [2, 3, 4]}, asked["out"]
    search = partial(orchestrator.search, table(300), space=space, validation=0.2, **asked)
    first = search(trials=2)
    before, again = files(out), search(trials=2)
    assert (files(out), again.manifest, again.best.cached) == (before, first.manifest, True)
    assert orchestrator.verify(again, expect=first.manifest.digest).ok
    search(trials=3)
    assert len(notices(events, f"Replacing search {first.manifest.digest[:12]}")) == 1
    shutil.rmtree(out / "trials/1")
    assert orchestrator.verify(out / "search.json", expect=search(trials=3).manifest.digest).ok
    assert (out / "trials/1/model.ubj").exists()


def test_a_script_with_its_own_query_can_be_run_twice(train, tmp_path):
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        table(200)[["x", "value"]].to_sql("rows", database, index=False)
    source = f"sqlite:///{tmp_path}/rows.db"
    for _ in range(2):
        run = train(source, "value", query="SELECT * FROM rows", rounds=1, out=tmp_path / "run")
        assert train(workflow=run.workflow, rounds=2).manifest.result.model.rounds == 2
