"""Replaying under the recorded packages, and what a manifest may and may not choose."""

import json
import os
import platform
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
import xgboost

import orchestrator
from orchestrator import InputError, Manifest, RoundDone, StoreError
from orchestrator.records.environment import Environment
from orchestrator.replaying.environments import requirements_of
from orchestrator.results.verdicts import PROVENANCE
from orchestrator.runs.invocation import hash_of, source_files, this_environment
from tests.clusters import command, notices
from tests.fixtures.artifacts import RECIPE, ROWS
from tests.minio import unavailable

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/fixtures/release-0.1.0/xgboost-3.2.0/portable.zip"


@pytest.fixture(scope="module")
def released():
    return orchestrator.load(RELEASED).manifest


@pytest.fixture
def environments(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_ENVIRONMENTS", str(folder := tmp_path / "environments"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    return folder


def claiming(manifest, installed=None, **versions):
    """The manifest, as if these versions had trained it."""
    provenance, result = manifest.provenance, manifest.result
    machines = [
        m.model_copy(update={"packages": m.packages | versions}) for m in provenance.machines
    ]
    changed = {"machines": machines, "environment": installed and Environment(packages=installed)}
    inputs = result.inputs.model_copy(update={"xgboost": machines[0].packages["xgboost"]})
    return Manifest.seal(
        result.model_copy(update={"inputs": inputs}), provenance.model_copy(update=changed)
    )


def names(needs):
    return {re.match(r"[\w.-]+", line)[0] for line in needs.lines}


def test_a_manifest_of_the_first_release_gives_its_python_and_pins(released):
    needs, recorded = requirements_of(released), released.provenance.machines[0].packages
    assert (str(needs), needs.passed_over) == ("Python 3.11 and XGBoost 3.2.0", ())
    assert needs.pins == {n: v for n, v in recorded.items() if n not in ("python", "orchestrator")}
    assert f"dask[array,dataframe]=={recorded['dask']}" in needs.lines
    assert names(requirements_of(released, ["s3"])) - names(needs) == {"s3fs"}


@pytest.mark.parametrize(
    "version",
    [
        "3.2 @ https://example.invalid/x.whl",
        "3.2\n--index-url=https://example.invalid",
        "3.2\n",
        "3.2; os_name=='posix'",
        "3.2,>0",
        "3.*",
        "3.2+local",
        "\u0663.\u0662",
        "../3.2",
        "0.1",
    ],
)
def test_a_manifest_chooses_only_plain_supported_versions_of_our_packages(version, released):
    installed = {"stranger": "1.0", "orchestrator": "9.9", "scipy": version, "rich": "14.1.0"}
    needs = requirements_of(claiming(released, installed, zarr=version, **{"--pre": "1"}))
    assert names(needs) == names(requirements_of(released))
    assert "orchestrator" not in names(needs)
    assert (needs.passed_over, needs.pins["rich"]) == (("scipy", "zarr"), "14.1.0")
    assert {"scipy", "zarr"}.isdisjoint(needs.pins)
    for name in ("xgboost", "python"):
        with pytest.raises(InputError, match=f"(?i)The run had {name} .* audit --independent"):
            requirements_of(claiming(released, **{name: version}))


def test_the_recorded_build_of_xgboost_is_taken(released):
    needs = requirements_of(claiming(released, {"xgboost-cpu": "3.2.0"}))
    assert [line for line in needs.lines if "xgboost" in line] == ["xgboost-cpu==3.2.0"]


def test_what_cannot_reach_another_environment_is_refused_first(environments):
    for given, message in [
        ({"data": pd.read_csv(ROWS)}, "is in memory"),
        ({"metric": names}, "allow_code=True"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "a client or a scheduler"),
    ]:
        with pytest.raises(InputError, match=message):
            orchestrator.replay(RELEASED, recorded_packages=True, progress=False, **given)
    assert not environments.exists()


@pytest.mark.extras
def test_a_python_that_cannot_be_had_is_named_and_nothing_is_left(released, environments):
    with pytest.raises(StoreError, match=r"Python 3\.99 cannot be set up.* uv says: .*3\.99"):
        orchestrator.replay(claiming(released, python="3.99.0"), recorded_packages=True)
    assert list(environments.iterdir()) == []


@pytest.mark.thorough
def test_a_run_records_every_package_and_our_code(train):
    run = train(pd.read_csv(ROWS), "value", features=["x"], rounds=1)
    recorded = run.manifest.provenance.environment
    known = {re.sub(r"[-_.]+", "-", each.name).lower() for each in metadata.distributions()}
    assert recorded.packages == {name: metadata.version(name) for name in known}
    assert recorded.code == hash_of(source_files()) != hash_of(source_files() | {"errors.py": b""})
    assert requirements_of(run.manifest).are_installed
    assert not requirements_of(claiming(run.manifest, zarr="99.0")).are_installed


def test_of_an_install_from_a_repository_only_the_commit_is_recorded(tmp_path, monkeypatch):
    (ours := tmp_path / "orchestrator-0.1.0.dist-info").mkdir()
    (ours / "METADATA").write_text("Name: orchestrator\nVersion: 0.1.0\n")
    origin = {"url": "https://me:secret@example.invalid/o.git", "vcs_info": {"commit_id": "a" * 40}}
    (ours / "direct_url.json").write_text(json.dumps(origin))
    (tmp_path / "broken-1.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("orchestrator.runs.invocation.PACKAGE", tmp_path / "orchestrator")
    found = this_environment.__wrapped__()
    assert (found.commit, found.dirty) == ("a" * 40, None)
    assert not re.search("secret|example", found.model_dump_json())


@pytest.fixture
def python_3_11(monkeypatch):
    """Put it on the PATH, from where `.ci/run` finds or installs it."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*pyenv.glob("versions/3.11.*/bin"), ROOT / ".tools-python3.11/bin"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
    if not (shutil.which("python3.11") or sys.version_info[:2] == (3, 11)):
        unavailable("there is no Python 3.11")


@pytest.mark.slow
@pytest.mark.skipif(xgboost.__version__ == "3.2.0", reason="there is no upgrade to span")
def test_a_line_that_spans_an_upgrade_replays_each_run_under_its_own_packages(
    train, environments, python_3_11, tmp_path, monkeypatch, events
):
    recipe = RECIPE | {"workers": 1, "rounds": 2, "parent": RELEASED}
    child = train(pd.read_csv(ROWS), **recipe)
    (work := tmp_path / "work").mkdir()
    orchestrator.export(child, work / "child.zip")
    # Neither uv nor Python may take anything from the current folder.
    (work / "uv.toml").write_text("this is not TOML")
    (work / "xgboost.py").write_text("raise SystemExit")
    monkeypatch.chdir(work)
    options = {"recorded_packages": True, "workers": 1, "progress": events.append}

    events.clear()
    verdict = orchestrator.replay("child.zip", **options)
    here = (
        f"Python {platform.python_version().rpartition('.')[0]} and XGBoost {xgboost.__version__}"
    )
    assert verdict.replayed_under == ["Python 3.11 and XGBoost 3.2.0", here]
    assert (verdict.identical, verdict.parents, verdict.not_checked) == (True, 1, [PROVENANCE])
    assert sum(isinstance(event, RoundDone) for event in events) == 8 + 2
    assert sum("Building an environment" in text for text in notices(events)) == 1
    (home,) = environments.iterdir()
    assert not list(home.glob("lib/*/site-packages/orchestrator*"))

    # The environment is kept, so uv has nothing more to do.
    monkeypatch.setenv("UV_OFFLINE", "1")
    (work / "xgboost.py").unlink()
    done = command("replay", RELEASED, "--recorded-packages", "--workers", 3, "--out", "again")
    assert (done.returncode, "Building" in done.stderr) == (0, False), done.stderr
    assert "Replayed under Python 3.11 and XGBoost 3.2.0." in done.stdout
    again, recorded = (orchestrator.load(at).manifest.result for at in ("again", RELEASED))
    assert again == recorded
    with pytest.raises(InputError, match=r"nothing\.csv"):
        orchestrator.replay(RELEASED, "nothing.csv", **options)
