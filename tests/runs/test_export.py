"""A bundle replays on its own, and is not trusted."""

import json
import shutil
import zipfile

import pytest
import xgboost

import orchestrator
from orchestrator import InputError, Manifest
from tests.forgery import resealed, with_an_altered_leaf
from tests.generated import FEATURES, table


@pytest.fixture(scope="module")
def exported(client, tmp_path_factory):
    """A run whose store and source are gone, and the folder of its two bundles."""
    folder = tmp_path_factory.mktemp("exported")
    table(500, 1).to_parquet(folder / "validation.parquet")
    run = orchestrator.train(
        table(900),
        "value",
        features=FEATURES,
        rounds=3,
        validation=folder / "validation.parquet",
        holdouts={"later": table(200, 2)},
        client=client,
        workers=1,
        store=folder / "store",
        progress=False,
    )
    orchestrator.export(run, folder / "run.zip")
    orchestrator.export(run, folder / "bare.zip", data=False)
    shutil.rmtree(folder / "store")
    return run, folder


def rewritten(source, target, changes):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in ({n: old.read(n) for n in old.namelist()} | changes).items():
            new.writestr(name, content)
    return target


def test_it_replays_and_verifies_with_nothing_else(exported, replay, events):
    run, folder = exported
    verdict = replay(folder / "run.zip", workers=3)
    assert (verdict.identical, verdict.model, verdict.ranks) == (True, run.digest, 3)
    assert not any(isinstance(event, orchestrator.Notice) for event in events)
    assert orchestrator.verify(folder / "run.zip", expect=run.manifest.digest).chunks == 3
    with zipfile.ZipFile(folder / "run.zip") as archive:
        pins = archive.read("requirements.txt").decode().splitlines()
    assert f"xgboost=={run.manifest.result.inputs.xgboost}" in pins


def test_without_rows_it_needs_them_given_and_reads_no_path_of_its_own(exported, replay):
    _, folder = exported
    with zipfile.ZipFile(folder / "bare.zip") as archive:
        assert not [name for name in archive.namelist() if "chunks" in name or "bins" in name]
    with pytest.raises(InputError, match="exported without its rows"):
        replay(folder / "bare.zip")
    with pytest.raises(InputError, match="validation table is not in the store"):
        replay(folder / "bare.zip", table(900))
    assert replay(folder / "bare.zip", table(900), validation=table(500, 1), workers=1).identical


def test_it_writes_nowhere_but_its_target(exported, replay, tmp_path, monkeypatch):
    run, folder = exported
    (work := tmp_path / "deep/work").mkdir(parents=True)
    monkeypatch.chdir(work)
    provenance = run.manifest.provenance.model_copy(update={"store": str(tmp_path / "planted")})
    hostile = dict.fromkeys(("../up", "store/../../up", str(tmp_path / "absolute")), b"x")
    hostile["manifest.json"] = Manifest.seal(run.manifest.result, provenance).to_json()
    assert replay(
        rewritten(folder / "run.zip", work / "b.zip", hostile), out="out", workers=1
    ).identical
    found = sorted(str(path.relative_to(work)) for path in tmp_path.rglob("*") if path.is_file())
    assert found == ["b.zip", "out/manifest.json", "out/model.ubj"]


def test_damage_bombs_and_foreign_codecs_are_refused(exported, tmp_path):
    run, folder = exported
    chunk = f"store/chunks/{run.manifest.result.inputs.dataset.chunks[0].id}/key"
    with zipfile.ZipFile(folder / "run.zip") as archive:
        metadata = json.loads(archive.read(f"{chunk}/zarr.json"))
    metadata["codecs"][1] = {"name": "numcodecs.pickle", "configuration": {}}
    for name, content, complaint in [
        (f"{chunk}/c.0", b"other", "is damaged"),
        (f"{chunk}/c.0", bytes(2**25), "too large to be part of a bundle"),
        (f"{chunk}/zarr.json", json.dumps(metadata), "is damaged"),
    ]:
        found = orchestrator.verify(
            rewritten(folder / "run.zip", tmp_path / "b.zip", {name: content})
        )
        assert complaint in found.problems[0]
    (tmp_path / "cut.zip").write_bytes((folder / "run.zip").read_bytes()[:-99])
    with pytest.raises(InputError, match=r"cut\.zip is not a sound zip"):
        orchestrator.replay(tmp_path / "cut.zip")


def test_a_replay_that_differs_under_other_packages_says_how_to_get_them(
    exported, replay, tmp_path
):
    run, folder = exported
    forged = with_an_altered_leaf(run, 1)
    provenance = run.manifest.provenance
    packages = {"numba": "0.1.2", "zarr": "3; rm -rf ~", "stranger": "1.0"}
    machines = [
        m.model_copy(update={"packages": m.packages | packages}) for m in provenance.machines
    ]
    manifest = Manifest.seal(
        forged.manifest.result, provenance.model_copy(update={"machines": machines})
    )
    changes = {"manifest.json": manifest.to_json(), "model.ubj": forged.model}
    verdict = replay(rewritten(folder / "run.zip", tmp_path / "b.zip", changes), workers=1)
    assert verdict.first_difference == 1
    assert " numba==0.1.2 " in verdict.recreate
    assert not any(word in verdict.recreate for word in ("rm -rf", "stranger", "orchestrator=="))


@pytest.mark.thorough
def test_an_external_parent_goes_with_its_descendants(train, replay, store, tmp_path):
    frame, file = table(400)[["x", "steps", "value"]], tmp_path / "old.ubj"
    xgboost.train({}, xgboost.DMatrix(frame[["x", "steps"]], frame["value"]), 2).save_model(file)
    first = train(frame, "value", parent=file, rounds=2)
    orchestrator.export(first, tmp_path / "first.zip")
    orchestrator.export(train(frame, "value", parent=first, rounds=1), tmp_path / "second.zip")
    shutil.rmtree(store)
    digest = first.manifest.result.inputs.parent.model
    member = f"store/models/{digest}.ubj"
    for bundle in (tmp_path / "second.zip", tmp_path / "first.zip"):
        with zipfile.ZipFile(bundle) as archive:
            assert archive.read(member) == file.read_bytes()
        found = orchestrator.report(bundle, tmp_path / "r.html", validate=False)
        assert found.ok
        assert "how the external model that it continues was trained" in found.not_checked
        swapped = rewritten(bundle, tmp_path / "swapped.zip", {member: b"another"})
        assert "does not match its hash" in orchestrator.verify(swapped).problems[0]
    assert f"an external model, whose file has the SHA-256 <code>{digest}" in (
        (tmp_path / "r.html").read_text()
    )
    assert replay(tmp_path / "second.zip", workers=1).identical


def test_claims_that_no_replay_backs_are_not_identical(exported, replay, tmp_path):
    run, folder = exported
    for changes in (
        {"manifest.json": resealed(run.manifest, holdouts={}).to_json()},
        {"model.ubj": b"another model"},
    ):
        verdict = replay(rewritten(folder / "run.zip", tmp_path / "b.zip", changes), workers=1)
        assert (verdict.identical, verdict.changes[0].kind) == (False, "result")
