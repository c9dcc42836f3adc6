"""The workflows, the notebook and the examples in the docs, run as they stand."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli.entry import app
from orchestrator.cluster.local import persistent
from orchestrator.records.workflow_file import load_workflow
from tests.clusters import local_cluster
from tests.generated import table
from tests.keys import key_pair
from workflows import fetch_flights, production

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
BOUNDS = {
    "regression": ("rmse", 0, 13),
    "multiclass": ("merror", 0, 0.2),
    "ranking": ("ndcg@3", 0.8, 1),
    "exposure": ("poisson-nloglik", 0, 2),
    "out-of-time": ("logloss", 0, 0.55),
    "blow-up": ("logloss", 0, 0.03),
}


@pytest.fixture(scope="module")
def workflows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples") / "workflows"
    shutil.copytree(ROOT / "workflows", folder, ignore=shutil.ignore_patterns("data", "out", ".*"))
    fetch_flights.write(folder / "data")
    return folder


def test_each_workflow_is_run_here_or_by_the_demo():
    others = ("flights", "search", "production")
    assert {file.stem for file in ROOT.glob("workflows/*.yaml")} == {*BOUNDS, *others}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_workflow_learns_what_it_sets_out_to(name, workflows, train):
    run, (metric, low, high) = train(workflow=workflows / f"{name}.yaml"), BOUNDS[name]
    assert low < run.metrics["validation"][metric] < high
    assert bool(run.manifest.result.repairs) == (name == "blow-up")


def test_the_search_beats_its_first_trial(workflows, client, store):
    search = orchestrator.search(
        workflow=workflows / "search.yaml", client=client, workers=2, store=store
    )
    assert search.best.metrics["validation"]["logloss"] < search.trials["value"][0] < 0.55


@pytest.mark.extras
def test_from_a_search_to_an_erasure_with_the_same_digests_on_1_and_3_workers(
    workflows, client, tmp_path
):
    keys = key_pair(tmp_path, "team")
    december = pd.read_parquet(workflows / "data/jfk-december.parquet")
    needle, found = production.ERASED.encode(), []
    for workers in (1, 3):
        out = tmp_path / str(workers)
        steps = production.run(workflows, out, keys.private, client=client, workers=workers)
        model, again = steps.model.manifest, steps.refitted.manifest
        assert [len(each.provenance.ranks) for each in (model, again)] == [workers] * 2
        assert model.result.rows["train"] == again.result.rows["train"] + 1 > 20_000
        assert orchestrator.verify(out / "model.zip", key=keys.public, data=False).ok

        scores = pd.read_parquet(out / "scores")
        expected = steps.model.predict(december)
        assert scores["flight_id"].tolist() == december["flight_id"].tolist()
        assert scores["probability_True"].tolist() == expected["probability_True"].tolist()
        assert steps.drift.shifted == ["temp"]
        labelled = december["late"].notna()
        auc = roc_auc_score(december["late"][labelled], expected["probability_True"][labelled])
        assert steps.validation.sets["later"].metrics["auc"].value == pytest.approx(auc)
        assert auc > 0.6

        assert steps.erasure.rows
        assert not orchestrator.find(production.ERASED, store=out / "store").rows
        files = [path for path in (out / "store").rglob("*") if path.is_file()]
        assert not [path for path in files if needle in path.read_bytes()]
        with pytest.raises(orchestrator.InputError, match="erased"):
            orchestrator.replay(out / "model", client=client)
        assert orchestrator.replay(out / "refitted", client=client, workers=2).identical
        assert steps.model.drift(december) == replace(steps.drift, page=None)

        results = [steps.search.manifest.result, model.result, again.result]
        references = [each.provenance.reference for each in (model, again)]
        figures = [replace(steps.drift, page=None), steps.validation, scores.to_csv()]
        found.append([*results, *references, *figures])
    assert found[0] == found[1]


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore")  # Jupyter's own
def test_the_tour_runs_in_a_kernel_with_no_stray_output(workflows):
    tour = nbformat.read(workflows / "tour.ipynb", 4)
    reuse = "orchestrator.stop_cluster()\nfor n in (1, 2):\n"
    reuse += "  print(orchestrator.train(data, rounds=n).manifest.provenance.ranks[0].worker)"
    tour.cells.append(nbformat.v4.new_code_cell(reuse))
    updates = []

    class Watched(nbclient.NotebookClient):
        def process_message(self, message, *rest):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *rest)

    Watched(tour, timeout=240, resources={"metadata": {"path": workflows}}).execute()
    outputs = [output for cell in tour.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert "1 restart\nThe same bytes: True" in printed
    assert len(set(printed.splitlines()[-2:])) == 1
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    for words in ("Identical: 30 round(s) on 1 rank(s)", "removed", "Verified", "Dask dashboard"):
        assert words in shown
    assert "validation by origin" in shown
    assert 'href="out/tour.html"' in shown
    assert any("<progress" in html and "<img" in html for html in updates)


def blocks(page, language):
    """Return the text of the page's fenced blocks in that language."""
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def three_workers():
    with local_cluster(3) as client:
        yield client


@pytest.mark.filterwarnings("ignore")
def test_the_examples_in_the_docs_run_in_order(three_workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(persistent, "users_client", lambda: three_workers)
    monkeypatch.setattr(orchestrator, "start_cluster", lambda **_: three_workers, raising=False)
    frame = table(600)[["x", "steps", "shop"]].assign(churned=table(600)["yes"] > 0)
    frame["shop"] = frame["shop"].astype("category")
    frame.to_csv("sales.csv", index=False)
    frame[:400].to_csv("new.csv", index=False)
    names, count = {"frame": frame, "__name__": "__main__"}, 0
    Path("example.yaml").write_text(blocks("docs/tuning.md", "yaml")[0])
    pages = ("review", "formats", "python", "tuning", "objectives", "validation")
    for page in ("README.md", *(f"docs/{name}.md" for name in pages)):
        for block in blocks(page, "sh"):
            for line in re.findall(r"^openssl .*", block, re.MULTILINE):
                subprocess.run(shlex.split(line), check=True)
            for line in re.findall(r"^orchestrator (.*)", block, re.MULTILINE):
                done = CliRunner().invoke(app, shlex.split(line, comments=True))
                assert done.exit_code == ("exits 1" in line), (line, done.output, done.exception)
                count += 1
        for block in blocks(page, "python"):
            (file := tmp_path / f"block_{count}.py").write_text(block)
            exec(compile(block, file, "exec"), names)
            count += 1
    assert count > 15
    assert np.isfinite(names["run"].metrics["train"]["logloss"])


def test_the_workflows_in_the_docs_are_valid(tmp_path):
    pages = ("workflows", "data", "python", "objectives")
    examples = [block for name in pages for block in blocks(f"docs/{name}.md", "yaml")]
    for block in examples:
        (tmp_path / "example.yaml").write_text(block)
        assert load_workflow(tmp_path / "example.yaml").data.label
    assert len(examples) >= len(pages)


def test_the_tutorial_prints_what_it_says(tmp_path):
    """Its commands run in one shell. Each file to be saved has its name in its first line."""
    page = "docs/tutorial.md"
    for block in blocks(page, "python") + blocks(page, "yaml"):
        (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
    script = "".join(blocks(page, "sh")).replace("# exits 1", "&& exit 9 || test $? = 1")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    printed = iter(done.stdout.splitlines())  # each search goes on where the last one ended
    for line in "".join(blocks(page, "text")).splitlines():
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, output) for output in printed), (line, done.stdout)
    trained = orchestrator.load(tmp_path / "run").digest
    assert f"on 3 rank(s) gave {trained}" in done.stdout
    assert trained in (tmp_path / "reviewer/report.html").read_text()
