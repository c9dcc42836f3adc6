"""What the store remembers saves work, and never stands in for something else."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import orchestrator
from orchestrator import Progress
from orchestrator.training import session
from tests.clusters import notices
from tests.generated import FEATURES, table, write

SMALL = {"label": "value", "features": FEATURES, "rounds": 2, "validation": 0.2}
AGAIN = """
import json, sys, orchestrator
run = orchestrator.train(**json.loads(sys.argv[1]), tags={"by": "a script"})
heavy = sorted({"xgboost", "distributed", "zarr"} & set(sys.modules))
print(json.dumps([run.manifest.plain(), heavy]))
"""


@pytest.fixture
def rows(tmp_path):
    return write(table(600), tmp_path / "rows", files=2, format="csv")


@pytest.fixture
def clusters(client, monkeypatch):
    """Each time that a run would start a local cluster. It gets the shared one."""
    started, connect = [], session.connect

    def shared(placement, listener):
        started.append(placement)
        return connect(type(placement)(client=client, workers=1), listener)

    monkeypatch.setattr(session, "connect", shared)
    return started


def stages(events):
    return {event.stage for event in events if isinstance(event, Progress)}


@pytest.mark.usefixtures("clusters")
@pytest.mark.thorough
def test_a_finished_run_needs_neither_dask_nor_xgboost(rows, store):
    request = SMALL | {"data": str(rows), "store": str(store), "progress": False}
    first = orchestrator.train(**request)
    line = [sys.executable, "-c", AGAIN, json.dumps(request)]
    plain, heavy = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    again = orchestrator.Manifest.model_validate(plain)
    assert heavy == []
    assert again.result == first.manifest.result
    assert again.provenance.computed_by == first.manifest.digest
    assert again.provenance.tags == {"by": "a script"}
    assert again.provenance.started > first.manifest.provenance.finished
    assert orchestrator.verify(again).ok


def edit_a_digit(rows, store):
    """In place, with the size and the date kept."""
    file = rows / "part-1.csv"
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"shop 1,", b"shop 2,", 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def add_a_file(rows, store):
    shutil.copy(rows / "part-0.csv", rows / "part-2.csv")


def forget(rows, store):
    orchestrator.rm(orchestrator.list_runs(store=store)[0].run, store=store)


@pytest.mark.parametrize("change", [edit_a_digit, add_a_file, forget])
@pytest.mark.thorough
def test_after_a_change_the_same_request_is_trained_again(change, rows, store, clusters):
    request = SMALL | {"store": store, "progress": False}
    orchestrator.train(rows, **request)
    orchestrator.gc(store=store)
    assert orchestrator.train(rows, **request).cached
    assert len(clusters) == 1
    change(rows, store)
    assert not orchestrator.train(rows, **request).cached


@pytest.mark.thorough
def test_new_parameters_choose_no_bins_unless_they_must(rows, train, events, tmp_path):
    train(rows, **SMALL)
    events.clear()
    warm = train(rows, **SMALL, params={"eta": 0.1})
    assert "Choosing bins" not in stages(events)
    cold = train(rows, **SMALL, params={"eta": 0.1}, store=tmp_path / "other")
    assert warm.manifest.result == cold.manifest.result
    for change in ({"params": {"max_bin": 8}}, {"validation": 0.5}):
        assert train(rows, **SMALL | change).manifest.result.bins != warm.manifest.result.bins


def test_a_damaged_memo_is_not_believed(rows, train, store, events):
    first = train(rows, **SMALL)
    count = str(first.manifest.result.rows["train"])
    (memo,) = [file for file in store.glob("memos/*") if "sides" in file.read_text()]
    memo.write_text(memo.read_text().replace(f"[[{count}]", f"[[{int(count) - 1}]"))
    events.clear()
    assert train(rows, **SMALL, params={"eta": 0.1}).manifest.result.rows["train"] == int(count)
    assert "Choosing bins" in stages(events)


@pytest.mark.thorough
def test_damage_that_training_finds_is_mended_from_the_source(rows, train, store, events):
    first = train(rows, **SMALL)
    (file,) = store.glob("chunks/*/features/c.0.0")
    file.write_bytes(file.read_bytes()[:-9])
    train(rows, **SMALL, params={"eta": 0.1})
    assert any("It is made again from the source" in text for text in notices(events))
    assert orchestrator.verify(first).ok
