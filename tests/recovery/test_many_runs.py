"""Cross-validation and search through the real command, with processes killed on the way."""

import json
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import orchestrator
from benchmarks.faults.drivers import until
from tests.clusters import command_json
from tests.generated import FEATURES, SAMPLED, table

pytestmark = [pytest.mark.slow, pytest.mark.exactness]

SPACE = {"max_depth": {"low": 2, "high": 5}, "eta": {"low": 0.02, "high": 1, "log": True}}
WORKFLOW = {
    "data": {"path": "rows.parquet", "label": "kind", "features": FEATURES},
    "validation": {"fraction": 0.2},
    "params": SAMPLED,
    "rounds": 8,
    "search": {"space": SPACE, "trials": 20},
}


def workers_of(driver):
    """They are children of the fork server. The driver's other children, like git, come and go."""
    workers = []
    for child in driver.children():
        with suppress(psutil.NoSuchProcess):
            if "forkserver" in " ".join(child.cmdline()):
                workers += child.children()
    return workers


@pytest.mark.parametrize("verb", ["cv", "search"])
def test_after_a_worker_and_the_driver_are_killed_it_ends_as_on_one_worker(verb, client, tmp_path):
    table(26_000).to_parquet(tmp_path / "rows.parquet")
    (workflow := tmp_path / "workflow.yaml").write_text(json.dumps(WORKFLOW))
    calm = getattr(orchestrator, verb)(
        workflow=workflow, client=client, workers=1, store=tmp_path / "calm", progress=False
    ).summary()

    def finished(runs):
        until(lambda: len(list(tmp_path.glob("store/runs/*/[0-9a-f]*.json"))) >= runs, "a run")

    line = [
        verb,
        workflow,
        "--store",
        tmp_path / "store",
        "--out",
        tmp_path / "out",
        "--workers",
        3,
    ]
    driver = psutil.Popen(
        [sys.executable, "-m", "orchestrator", *map(str, line)], stderr=subprocess.DEVNULL
    )
    try:
        finished(1)
        workers_of(driver)[0].kill()
        finished(2 if verb == "cv" else 9)
    finally:
        driver.kill()
        driver.wait()
    assert not (tmp_path / "out").exists()
    found, runs = command_json(*line), "folds" if verb == "cv" else "trials"
    for field in ("model", "metrics", "rounds"):
        assert [run[field] for run in found[runs]] == [run[field] for run in calm[runs]]
    assert len(found[runs]) == (5 if verb == "cv" else 20)
    assert {run["cached"] for run in found[runs]} == {True, False}
    chosen = found["folds"][4] if verb == "cv" else found["best"]
    assert verb == "cv" or chosen["trial"] == calm["best"]["trial"]
    verdict = orchestrator.replay(chosen["manifest"], client=client, workers=2, progress=False)
    assert (verdict.identical, verdict.model) == (True, chosen["model"])
