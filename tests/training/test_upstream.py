"""What a manifest says of the data's past: upstream files, prepared tables and the git commit."""

import hashlib
import subprocess

import pytest

import orchestrator
from orchestrator.display.text import run_lines
from tests.clusters import command_json
from tests.generated import table, write

SMALL = {"features": ["x"], "rounds": 1}


def hashes(files):
    return {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def recorded(files):
    return {file.location: file.sha256 for file in files}


def test_upstream_files_are_hashed_but_decide_nothing(train, tmp_path):
    raw, script = write(table(50), tmp_path / "raw", files=2), tmp_path / "clean [1].py"
    script.write_text("one")
    run = train(table(200), "value", **SMALL, upstream=[raw, script])
    assert recorded(run.manifest.provenance.upstream) == hashes([*raw.iterdir(), script])
    assert train(table(200), "value", **SMALL).manifest.result == run.manifest.result
    with pytest.raises(orchestrator.InputError, match=r"upstream: .*absent\.py: no such file"):
        train(table(200), "value", **SMALL, upstream=tmp_path / "absent.py")


@pytest.mark.thorough
def test_a_run_on_prepared_data_shows_its_sources_and_filter(
    train, replay, client, store, tmp_path
):
    source = write(table(600), tmp_path / "rows", files=2)
    (script := tmp_path / "extract.sql").write_text("select 1")
    options = {"filter": [["month", "==", 2]], "features": ["x"], "upstream": script}
    data = orchestrator.prepare(
        source, "value", **options, client=client, store=store, progress=False
    )
    train(table(600).query("month == 2"), "value", **SMALL)  # the same rows, with no files to name
    again = {"features": ["x"], "client": client, "store": store, "progress": False}
    assert orchestrator.prepare(table(600).query("month == 2"), "value", **again).id == data.id
    orchestrator.gc(store=store)
    for run in (
        train(data, rounds=2),
        train(workflow={"data": {"dataset": data.id, "label": "value"}}, rounds=3),
    ):
        origin = run.manifest.provenance.prepared["train"]
        assert recorded(origin.sources) == hashes(source.iterdir())
        assert recorded(origin.upstream) == hashes([script])
        assert origin.filter == [[("month", "==", 2)]]
    assert replay(run, source, workers=1).identical
    other = write(table(600).query("month == 2"), tmp_path / "other")
    assert orchestrator.prepare(other, "value", **again).id == data.id
    assert train(data, rounds=1).manifest.provenance.prepared["train"] == origin
    orchestrator.report(run, tmp_path / "report.html", validate=False)
    shown = "\n".join(run_lines(run.manifest, in_full=True))
    for text in ((tmp_path / "report.html").read_text(), shown):
        assert all(part in text for part in ("month == 2", "part-1.parquet", "extract.sql"))
    for each in orchestrator.list_runs(store=store):
        orchestrator.rm(each.run, store=store)
    assert f"origins/{data.id}.json" in orchestrator.gc(store=store).removed


@pytest.fixture
def project(tmp_path):
    table(200).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "clean.py").write_text("one")
    (tmp_path / "flow.yaml").write_text(
        "data: {path: rows.csv, label: value, features: [x]}\nrounds: 1\nupstream: clean.py\n"
    )
    return tmp_path


def git(folder, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "-C", folder, *author, *arguments], check=True, capture_output=True)


def test_a_workflow_that_git_does_not_track_is_dirty(project, train):
    git(project, "init")
    git(project, "add", "clean.py")
    git(project, "commit", "-m", "first")
    assert train(workflow=project / "flow.yaml").manifest.provenance.git.dirty
    (project / ".gitignore").write_text("flow.yaml")
    assert train(workflow=project / "flow.yaml").manifest.provenance.git.dirty
    git(project, "add", "--force", "flow.yaml")
    git(project, "commit", "-m", "second")
    assert not train(workflow=project / "flow.yaml").manifest.provenance.git.dirty


@pytest.mark.thorough
def test_a_cached_run_hashes_upstream_anew_and_repeats_its_warnings(project):
    line = ("train", "flow.yaml", "--out", "out", "--set", "holdouts.test.path=rows.csv")
    assert command_json(*line, cwd=project)["overlap"]["test"]["rows"] == 200
    (project / "clean.py").write_text("two")
    again = command_json(*line, cwd=project)
    assert (again["cached"], again["overlap"]["test"]["rows"]) == (True, 200)
    provenance = orchestrator.load(project / "out").manifest.provenance
    assert recorded(provenance.upstream) == hashes([project / "clean.py"])
