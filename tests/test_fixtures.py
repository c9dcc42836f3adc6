"""Stores and manifests that were written earlier must open whole and replay."""

import hashlib
import json
import shutil
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
import xgboost

import orchestrator
from orchestrator.records.manifest import json_schema
from orchestrator.records.search_manifest import SearchManifest
from tests.clusters import notices

pytestmark = pytest.mark.exactness

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
BUNDLES = sorted(path.parent for path in FIXTURES.glob("format-*/*/*/manifest.json"))
INSTALLED = f"xgboost-{xgboost.__version__}"
REPLAYABLE = [bundle for bundle in BUNDLES if bundle.parent.name == INSTALLED]
OTHERS = ("search.json", "continued.zip")


def each(bundles):
    return pytest.mark.parametrize(
        "bundle", bundles, ids=lambda path: str(path.relative_to(FIXTURES))
    )


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_both_guarantees_and_a_repair_are_covered_for_this_xgboost():
    results = [orchestrator.load(bundle).manifest.result for bundle in REPLAYABLE]
    assert {result.inputs.guarantee for result in results} == {"portable", "pinned"}
    assert any(result.repairs for result in results)


@each([*REPLAYABLE, *(FIXTURES / "format-1" / INSTALLED / name for name in OTHERS)])
def test_it_replays_without_a_write(bundle, replay):
    before = files(bundle.parents[1])
    verdict = replay(bundle, workers=1, allow_code=True)
    assert verdict.identical, verdict
    assert files(bundle.parents[1]) == before


@each(BUNDLES)
def test_it_verifies_under_any_xgboost(bundle):
    assert orchestrator.verify(bundle).problems == []


def test_a_replay_under_another_xgboost_says_so_first_and_in_its_verdict(replay, events):
    bundle = next(b for b in BUNDLES if b not in REPLAYABLE and b.name == "portable-poisson")
    verdict = replay(bundle, workers=1)
    assert notices(events[:1])[0].startswith("The run had XGBoost")
    assert any("xgboost was" in change.detail for change in verdict.changes)


@pytest.mark.parametrize("name", ["portable-softmax", "portable-sparse", "pinned-ranking"])
def test_the_source_gives_the_recorded_dataset_and_its_checkpoint_resumes(name, train, store):
    folder = FIXTURES / "format-1"
    recorded = orchestrator.load(folder / INSTALLED / name)
    shutil.copytree(folder / "store", store)
    source = folder / recorded.workflow.data.path[0]
    earlier = {"guarantee": "pinned"} if name.startswith("pinned") else {}
    run = train(source, workflow=recorded.workflow, rounds=5, workers=3, threads=1, **earlier)
    assert run.manifest.result.inputs.dataset == recorded.manifest.result.inputs.dataset
    assert run.manifest.result.bins == recorded.manifest.result.bins
    assert run.manifest.provenance.resumed_from == 4


def test_a_holdouts_stored_segments_are_those_of_its_source(client):
    folder = FIXTURES / "format-1"
    found = orchestrator.validate(folder / INSTALLED / "reviewed", client=client, workers=1)
    source = pd.read_csv(folder / "rows.csv").groupby("kind")["yes"]
    segments = found.sets["again"].segments["kind"]
    assert {segment.name: segment.rows for segment in segments} == source.size().to_dict()
    assert [segment.actual for segment in segments] == pytest.approx(source.mean().tolist())


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((ROOT / "docs/manifest.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@each(BUNDLES)
def test_a_manifest_can_be_checked_without_the_product(bundle, validator):
    manifest = json.loads((bundle / "manifest.json").read_text())
    validator.validate(manifest)

    def digest(value):
        text = json.dumps(value, sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()

    assert manifest.pop("digest") == digest(manifest)
    result = manifest["result"]
    dataset = result["inputs"]["dataset"]
    chunks = [chunk["id"] for chunk in dataset["chunks"]]
    assert dataset["id"] == digest({"schema": dataset["schema"], "chunks": chunks})
    assert result["run"] == digest(result["inputs"] | {"dataset": dataset["id"]})
    assert (
        result["model"]["sha256"] == hashlib.sha256((bundle / "model.ubj").read_bytes()).hexdigest()
    )


def test_the_hash_of_code_and_a_search_do_not_depend_on_the_python():
    folders = sorted((FIXTURES / "format-1").glob("xgboost-*"))
    first, second = (
        orchestrator.load(folder / "portable-custom").manifest for folder in folders[:2]
    )
    assert first.result.inputs.recipe.custom == second.result.inputs.recipe.custom
    for folder in folders:
        search = json.loads((folder / "search.json").read_text())
        jsonschema.validate(search, json.loads((ROOT / "docs/search.schema.json").read_text()))
        assert orchestrator.verify(folder / "search.json").problems == []
    with pytest.raises(orchestrator.InputError, match="64 hexadecimal digits"):
        orchestrator.verify(folders[0] / "search.json", expect="abc")


def test_the_published_json_schema_is_the_current_one():
    assert json.loads((ROOT / "docs/manifest.schema.json").read_text()) == json_schema()
    published = json.loads((ROOT / "docs/search.schema.json").read_text())
    assert published == json_schema(SearchManifest)
