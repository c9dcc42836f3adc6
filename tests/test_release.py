"""What users keep from each release: zips, pickled estimators and unfinished runs."""

import json
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xgboost

import orchestrator
from tests.fixtures.artifacts import FEATURES, GUARANTEES, RECIPE, ROWS

pytestmark = pytest.mark.exactness

FOLDERS = sorted((Path(__file__).parent / "fixtures").glob("release-*/xgboost-*"))
OWN = [folder for folder in FOLDERS if folder.name == f"xgboost-{xgboost.__version__}"]
SIGNED = [folder for folder in FOLDERS if (folder / "signed.zip").exists()]
FRAME = pd.read_csv(ROWS)


def each(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda f: f"{f.parent.name}-{f.name}")


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@each(FOLDERS)
@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_a_zip_verifies_and_predicts(folder, guarantee):
    assert orchestrator.verify(folder / f"{guarantee}.zip").problems == []
    predicted = orchestrator.predict(folder / f"{guarantee}.zip", FRAME[:20])["prediction"]
    assert predicted.tolist() == expected(folder, guarantee)["predictions"]


@each(SIGNED)
def test_a_signed_line_of_runs_verifies_with_its_key_and_predicts(folder):
    assert orchestrator.verify(folder / "signed.zip", key=folder / "public.pem").problems == []
    predicted = orchestrator.predict(folder / "signed.zip", FRAME[:20])["prediction"]
    assert predicted.tolist() == expected(folder, "signed")["predictions"]


@each([folder for folder in OWN if folder in SIGNED])
def test_a_signed_line_of_runs_replays(folder, replay):
    verdict = replay(folder / "signed.zip")
    assert (verdict.identical, verdict.model) == (True, expected(folder, "signed")["digest"])


@pytest.mark.thorough
@each(SIGNED)
def test_a_signed_line_of_runs_is_proved_where_its_later_rounds_grow_alike(folder, client):
    """Its zip has no trees past the best round, and XGBoost 3.2 draws other columns."""
    options = {"rounds": "all", "independent": True, "client": client, "workers": 1}
    verdict = orchestrator.audit(folder / "signed.zip", **options)
    assert verdict.flaws == []
    if (folder.name == "xgboost-3.2.0") == (xgboost.__version__ == "3.2.0"):
        assert verdict.identical, verdict
    else:
        (change,) = verdict.changes
        assert "No checkpoint has the trees of round(s)" in change.detail


# One of them holds a pickled Booster, which another XGBoost warns of. It is not used.
@pytest.mark.filterwarnings("ignore:(?s).*ou are loading a (serialized )?model")
@each(FOLDERS)
@pytest.mark.parametrize("label", ["kind", "value"])
def test_a_pickled_estimator_predicts(folder, label):
    estimator = pickle.loads((folder / f"{label}.pickle").read_bytes())
    found = estimator.predict(FRAME[FEATURES][:20]).tolist()
    assert {"digest": estimator.run_.digest, "predictions": found} == expected(folder, label)
    assert estimator.get_booster().num_boosted_rounds() == 4
    assert b"xgboost.core" not in pickle.dumps(estimator)


@each(OWN)
@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_a_zip_replays(folder, guarantee, replay):
    verdict = replay(folder / f"{guarantee}.zip")
    assert (verdict.identical, verdict.model) == (True, expected(folder, guarantee)["digest"])


@each(OWN)
@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_an_unfinished_run_resumes_to_the_same_model(folder, guarantee, train, store):
    shutil.copytree(folder / "unfinished", store)
    run = train(FRAME, **RECIPE, guarantee=guarantee)
    assert run.manifest.provenance.resumed_from == 3
    assert run.digest == expected(folder, guarantee)["digest"]
