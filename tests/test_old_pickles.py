"""What users pickled with each release still loads and works, and so does a logged MLflow model."""

import dataclasses
import json
import pkgutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

from orchestrator import released
from tests.fixtures import pickles

ARCHIVES = sorted((Path(__file__).parent / "fixtures").glob("release-*/pickles.zip"))
each_release = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda file: file.parent.name)


def content(archive, name):
    with ZipFile(archive) as files:
        return json.loads(files.read(name))


def in_a_new_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def without_additions(today, stored):
    """Leave out the fields that have been added since the release."""
    if isinstance(today, dict) and isinstance(stored, dict):
        return {key: without_additions(today[key], stored[key]) for key in stored}
    if isinstance(today, list) and isinstance(stored, list):
        return [without_additions(*pair) for pair in zip(today, stored, strict=True)]
    return today


@pytest.mark.thorough
@each_release
def test_every_pickle_gives_what_it_gave_in_its_release(archive):
    expected = content(archive, "expected.json")
    today = in_a_new_python(pickles.__file__, "read", archive.parent, *expected)
    assert without_additions(today, expected) == expected


@each_release
def test_every_class_that_a_pickle_could_hold_is_found_with_its_fields(archive):
    for name, fields in content(archive, "classes.json").items():
        kind = pkgutil.resolve_name(name)
        known = set(getattr(kind, "model_fields", ()))
        required = set()
        if fields and dataclasses.is_dataclass(kind):
            known = {field.name for field in dataclasses.fields(kind)}
            required = {field for field in known if not hasattr(kind, field)}
        restored = released.current_fields(kind, dict.fromkeys(fields)).keys()
        assert required <= restored <= known, name


@pytest.mark.parametrize("name", released.MOVED)
def test_a_class_that_is_listed_has_moved(name):
    moved = pkgutil.resolve_name(f"orchestrator.{name}")
    assert moved.__module__ == f"orchestrator.{released.MOVED[name].partition(':')[0]}"


def test_an_old_module_offers_nothing_else_and_imports_nothing():
    program = """
import json, sys, orchestrator.results.validation as gone
assert not hasattr(gone, "html_of")
print(json.dumps(sorted({"numpy", "pydantic"} & set(sys.modules))))
"""
    assert in_a_new_python("-c", program) == []


@pytest.mark.slow
@pytest.mark.extras
def test_a_model_that_a_release_logged_to_mlflow_predicts(tmp_path, monkeypatch):
    archive = Path(__file__).parent / "fixtures/release-7cf9e76/pickles.zip"
    with ZipFile(archive) as files:
        files.extractall(tmp_path)
    pd.read_csv(pickles.ROWS)[pickles.FEATURES][:5].to_parquet(tmp_path / "rows.parquet")
    monkeypatch.chdir(tmp_path)  # some releases of MLflow leave a database there
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    program = """
import mlflow.pyfunc, pandas
predicted = mlflow.pyfunc.load_model("mlflow").predict(pandas.read_parquet("rows.parquet"))
print(predicted.to_numpy().tolist())
"""
    assert in_a_new_python("-c", program) == content(archive, "expected.json")["run"]
