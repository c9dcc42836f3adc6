"""A cross-validation as a whole: replayed, verified, exported, reported, listed and removed."""

import json
import shutil
import zipfile
from functools import partial
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator import InputError
from orchestrator.cli.entry import app
from orchestrator.records.cv_manifest import CvManifest
from tests.generated import table
from tests.marks import thorough

ROWS = table(600)


@pytest.fixture(scope="module")
def made(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cv")
    options = {"features": ["x", "shop"], "rounds": 2, "client": client, "workers": 1}
    options |= {"store": folder / "store", "progress": False}
    folded = orchestrator.cv(ROWS, "value", folds=3, out=folder / "out", **options)
    return SimpleNamespace(cv=folded, out=folder / "out", store=folder / "store", options=options)


def ask(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_its_zip_verifies_and_replays_with_no_store(made, replay, tmp_path):
    zipped, digest = tmp_path / "cv.zip", made.cv.manifest.digest
    exported = orchestrator.export(made.out, zipped)
    assert (exported.manifest, exported.folds) == (digest, 3)
    for named in (made.cv, made.out, made.out / "cv.json", zipped, zipped / "cv.json"):
        assert orchestrator.verify(named, expect=digest).problems == []
    verdict = replay(zipped, workers=1)
    assert (verdict.identical, verdict.folds, verdict.rounds) == (True, 3, 6)
    verdict = replay(made.cv, ROWS[1:], workers=1)
    assert (verdict.identical, verdict.differing_fold) == (False, 2)
    with zipfile.ZipFile(zipped, "a") as archive:
        archive.writestr("model.ubj", b"stray")
    assert "not a file of the bundle" in orchestrator.verify(zipped, expect=digest).problems[0]


def test_a_verdict_names_the_gap_and_the_predictions_as_not_checked(made, replay):
    def named(verdict):
        text = " ".join(verdict.not_checked)
        return [words for words in ("size of the gap", "predictions.parquet") if words in text]

    options = made.options | {"folds": 2, "forward": "month", "gap": 1, "predictions": False}
    gapped = orchestrator.cv(ROWS, "value", **options)
    for check in (orchestrator.verify, partial(replay, workers=1)):
        assert named(check(made.out)) == ["predictions.parquet"]
        assert named(check(gapped)) == ["size of the gap"]


def test_no_fold_passes_for_its_model(made, tmp_path):
    for named in (made.cv, made.out):
        with pytest.raises(InputError, match="a model for each fold"):
            orchestrator.predict(named, ROWS)
        with pytest.raises(InputError, match="a model for each fold"):
            orchestrator.validate(named)


def test_verify_finds_a_fold_that_was_changed_or_left_out(made, tmp_path):
    out = shutil.copytree(made.out, tmp_path / "out")
    shutil.copy(out / "fold-1/model.ubj", out / "fold-0")
    assert orchestrator.verify(out).problems[0].startswith("In fold 0, ")
    made.cv.folds[1].save(shutil.rmtree(out / "fold-0") or out / "fold-0")
    assert "not the one that the cross-validation names" in orchestrator.verify(out).problems[0]
    with pytest.raises(InputError, match="The manifest of fold 0"):
        orchestrator.export(out, tmp_path / "cv.zip")
    fewer = CvManifest.of([run.manifest for run in made.cv.folds[:2]])
    (tmp_path / "cv.json").write_bytes(fewer.to_json())
    assert "not all the folds" in orchestrator.verify(tmp_path).problems[0]
    later = orchestrator.cv(ROWS, "value", folds=3, forward="month", **made.options).folds[1:]
    (tmp_path / "cv.json").write_bytes(CvManifest.of([run.manifest for run in later]).to_json())
    assert "fold 0 was trained as fold 1" in orchestrator.verify(tmp_path).problems[0]
    edited = json.loads(made.cv.manifest.to_json())
    edited["result"]["metrics"]["validation"]["rmse"] = 0.1
    (tmp_path / "cv.json").write_text(json.dumps(edited))
    assert "do not give the recorded" in orchestrator.verify(tmp_path).problems[1]


@pytest.mark.thorough
def test_its_report_has_every_fold(made, client, tmp_path):
    page = tmp_path / "page.html"
    checks = {"replay": True, "independent": True, "client": client, "workers": 1}
    assert orchestrator.report(made.out, page, by="shop", **checks).identical
    text = page.read_text()
    assert all(run.digest[:12] in text for run in made.cv.folds)
    assert f"{made.cv.metrics['validation']['rmse']:.6g}" in text
    assert text.count("<summary>Fold 1</summary>") == 3
    assert "<h1>Cross-validation of value</h1>" in text
    assert "$RUN/cv.json" in text


@pytest.mark.parametrize(
    "kind", thorough([{"validation": 0.3}, {"folds": 2}], but=[{"validation": 0.3}]), ids=str
)
def test_ls_marks_the_winner_also_of_a_search_that_is_given_again(kind, search, store):
    options = {"features": ["x"], "rounds": 2, "space": {"eta": [0.01, 0.5, 0.02]}, **kind}
    for _ in range(2):
        found = search(ROWS, "value", **options, sampler="grid")
        winner = found.folds[found.trials["value"].idxmin()]
        marked = [line for line in ask("ls", "--store", store).splitlines() if "(winner)" in line]
        assert [line.split()[0] for line in marked] == [r.manifest.result.run[:12] for r in winner]
    runs = json.loads(ask("ls", "--store", store, "--json"))["runs"]
    assert [run["model"] for run in runs if run["part_of"].get("won")].count(found.best.digest) == 1
    assert orchestrator.verify(found).ok


@pytest.mark.thorough
@pytest.mark.parametrize("refit", [False, True])
def test_ls_counts_the_trials_that_repeat_a_run(refit, search, store):
    options = {"features": ["x"], "rounds": 2, "space": {"eta": [0.01, 0.5]}, "validation": 0.3}
    found = search(ROWS, "value", **options, sampler="random", trials=6, refit=refit)
    lines = ask("ls", "--store", store)
    assert "search of 6 trials" in lines
    assert f"trial {found.manifest.result.best} (winner)" in lines


@pytest.mark.thorough
def test_ls_nests_folds_and_trials_and_rm_takes_them_together(made, store, tmp_path):
    options = made.options | {"store": store}
    folded = orchestrator.cv(ROWS, "value", folds=2, out=tmp_path / "cv", **options)
    run = orchestrator.train(ROWS, "yes", **options)
    space = {"space": {"max_depth": [2]}, "trials": 1, "folds": 2, "refit": True}
    found = orchestrator.search(ROWS, "value", **space, **options, out=tmp_path / "search")
    head, *lines = ask("ls", "--store", store).splitlines()
    ids = [line[: head.index("what")].rstrip() for line in lines]
    assert [line[head.index("what") : head.index("model")].rstrip() for line in lines] == [
        *("search of 1 trial", "  refit"),
        *("  trial 0, fold 0 (winner)", "  trial 0, fold 1 (winner)"),
        *("model", "cv of 2 folds", "  fold 0", "  fold 1"),
    ]
    assert [ids[0], ids[5]] == [found.manifest.id[:12], folded.manifest.id[:12]]
    assert run.digest[:12] in lines[4]
    first = json.loads(ask("ls", "--store", store, "--json"))["runs"][0]
    assert first["part_of"] == {"kind": "cv", "id": folded.manifest.id, "fold": 0}

    orchestrator.gc(store=store)
    assert orchestrator.verify(tmp_path / "cv").ok
    orchestrator.rm(tmp_path / "cv/fold-0")
    assert "Forgot 1 run(s)" in ask("rm", tmp_path / "cv")
    orchestrator.rm(tmp_path / "search")
    assert len(orchestrator.list_runs(store=store)) == 3
    assert orchestrator.rm(ids[0], store=store) == found.manifest.id
    assert [each.run for each in orchestrator.list_runs(store=store)] == [run.manifest.result.run]
    with pytest.raises(InputError, match="has no run of"):
        orchestrator.rm(tmp_path / "search/search.json")
