import hashlib
import json
import shutil
from functools import partial

import pytest
import xgboost

import orchestrator
from orchestrator import DamagedError, InputError, Manifest
from orchestrator.display.verdicts import verdict as in_words
from orchestrator.results.verdicts import PROVENANCE
from orchestrator.runs.bundle import Bundle
from orchestrator.store.store import Store
from tests.clusters import command, notices
from tests.forgery import resealed, with_an_altered_leaf
from tests.generated import FEATURES, SAMPLED, shuffled, table, write


@pytest.fixture(scope="module")
def frame():
    return table()


@pytest.fixture(scope="module")
def original(frame, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    orchestrator.train(
        write(frame, folder / "source", files=3),
        "yes",
        features=FEATURES,
        params={"objective": "binary:logistic"} | SAMPLED,
        rounds=4,
        validation=0.2,
        holdouts={"later": table(500, 9)},
        client=client,
        workers=3,
        store=folder / "store",
        out=folder / "out",
        progress=False,
    )
    return folder


@pytest.fixture
def moved(original, tmp_path):
    """A copy of the bundle and its store, with the original and its source files gone."""
    for name in ("out", "store"):
        shutil.copytree(original / name, tmp_path / name)
    hidden = original.rename(original.with_name("hidden"))
    yield tmp_path / "out"
    hidden.rename(original)


def edit(out, change, reseal=False):
    content = json.loads((out / "manifest.json").read_text())
    change(content)
    if reseal:
        manifest = Manifest.model_validate(content)
        result = manifest.result.model_copy(update={"run": manifest.result.inputs.run_id})
        content = Manifest.seal(result, manifest.provenance).plain()
    (out / "manifest.json").write_text(json.dumps(content))


def kinds(verdict):
    return {change.kind for change in verdict.changes}


@pytest.mark.exactness
def test_without_the_source_files_on_other_workers(moved, replay, tmp_path):
    verdict = replay(moved / "manifest.json", workers=5, out=tmp_path / "again")
    assert (verdict.identical, verdict.first_difference, verdict.ranks) == (True, None, 5)
    assert verdict.model == orchestrator.load(moved).digest
    assert (tmp_path / "again/model.ubj").read_bytes() == (moved / "model.ubj").read_bytes()
    assert (
        orchestrator.load(tmp_path / "again").manifest.result
        == orchestrator.load(moved).manifest.result
    )


@pytest.mark.exactness
def test_from_data_without_the_store(moved, frame, replay, store, events, tmp_path):
    shutil.rmtree(store)
    with pytest.raises(InputError, match="There is no store at"):
        replay(moved)
    other_layout = shuffled(frame)[frame.columns[::-1]]
    assert replay(moved, write(other_layout, tmp_path / "csv", 2, "csv"), workers=3).identical
    assert not store.exists()
    assert "Holdout later is not in the store; its metrics go unchecked." in notices(events)


@pytest.mark.thorough
def test_a_forged_holdout_is_said_to_be_unchecked_until_its_rows_are_given(
    moved, frame, replay, tmp_path
):
    orchestrator.export(moved, honest := tmp_path / "honest.zip", data=False)
    edit(moved, EDITS["a holdout's metric"][0], reseal=True)
    orchestrator.export(moved, forged := tmp_path / "forged.zip", data=False)
    unchecked = replay(forged, frame, workers=1)
    gap = 'the metrics of holdout "later", whose rows were not given'
    assert (unchecked.identical, unchecked.summary()["not_checked"]) == (True, [gap, PROVENANCE])
    assert in_words(unchecked)[1][0].endswith(f"Not checked: {gap}.")
    held = {"later": write(shuffled(table(500, 9)), tmp_path / "held", 2, "csv")}
    caught = replay(forged, frame, holdouts=held, workers=1)
    assert (caught.identical, kinds(caught)) == (False, {"result"})
    whole = replay(honest, frame, holdouts=held, workers=1)
    assert (whole.identical, whole.not_checked) == (True, [PROVENANCE])


@pytest.mark.thorough
def test_a_holdout_must_be_the_recorded_one(moved, replay):
    other = replay(moved, holdouts={"later": table(400, 9)}, workers=1)
    assert not other.identical
    assert str(other.changes[0]).startswith('data: the holdout "later" rows are not the recorded')
    with pytest.raises(InputError, match=r'no holdout "latter"\. Did you mean "later"'):
        replay(moved, holdouts={"latter": table(400, 9)})


@pytest.mark.thorough
def test_a_holdout_is_given_on_the_command_line(moved, tmp_path):
    table(500, 9)[:200].to_parquet(tmp_path / "a=1.parquet")
    table(500, 9)[200:].to_parquet(tmp_path / "b.parquet")
    flags = ["--holdout", "later=a=1.parquet", "--holdout", "later=b.parquet"]
    assert command("replay", moved, *flags, cwd=tmp_path).stdout.startswith("Identical")
    refused = command("replay", moved, "--holdout", "b.parquet")
    assert (refused.returncode, "takes NAME=PATH" in refused.stderr) == (2, True)


@pytest.mark.thorough
def test_a_holdout_that_was_prepared_with_ids_can_be_given(train, replay, client, store):
    rows = table(900).assign(number=range(900))
    roles = {"features": FEATURES, "id": "number", "store": store}
    held = orchestrator.prepare(rows[600:], "value", **roles, client=client, progress=False)
    run = train(rows[:600], "value", **roles, rounds=1, holdouts={"held": {"dataset": held.id}})
    assert replay(run, holdouts={"held": rows[600:]}, workers=1).identical


@pytest.mark.thorough
def test_a_run_that_differs_is_trained_to_its_end_and_kept_beside_the_record(moved, frame, replay):
    recorded = (moved / "model.ubj").read_bytes()
    verdict = replay(moved, frame.iloc[100:], workers=1, out=moved, store=moved.parent / "store")
    assert (verdict.first_difference, verdict.rounds) == (0, 4)
    assert (verdict.saved, (moved / "model.ubj").read_bytes()) == (f"{moved}/replayed", recorded)
    found = orchestrator.diff(moved, verdict.saved)
    assert (found.b, found.predictions.largest_change > 0) == (verdict.model, True)


@pytest.mark.thorough
def test_diff_sizes_the_replay_of_a_zip_on_the_zips_rows(moved, replay, tmp_path):
    edit(moved, EDITS["eta"][0], reseal=True)
    orchestrator.export(moved, bundle := tmp_path / "run.zip")
    shutil.rmtree(tmp_path / "store")
    assert replay(bundle, workers=1, out=tmp_path / "again").first_difference == 0
    found = orchestrator.diff(bundle, tmp_path / "again")
    assert (found.notes, found.predictions.rows) == ([], 20_000)


@pytest.mark.thorough
def test_a_watched_holdout_is_needed_and_can_be_given(train, replay, tmp_path):
    rows, held = table(600), {"later": table(300, 9)}
    run = train(rows, "value", features=FEATURES, rounds=2, holdouts=held, watch=["later"])
    orchestrator.export(run, bare := tmp_path / "bare.zip", data=False)
    with pytest.raises(InputError, match='"later" was scored in each round'):
        replay(bare, rows)
    verdict = replay(bare, rows, holdouts=held, workers=1)
    assert (verdict.identical, verdict.not_checked) == (True, [PROVENANCE])


@pytest.mark.thorough
def test_trees_that_were_taken_on_trust_are_named(train, replay, store, tmp_path):
    rows, label = table(600)[["x", "steps"]], table(600)["value"]
    xgboost.train({}, xgboost.DMatrix(rows, label), 3).save_model(file := tmp_path / "old.json")
    first = train(rows, label, parent=file, rounds=2)
    second, run = train(rows, label, parent=first, rounds=1), first.manifest.result.run[:12]
    id = hashlib.sha256(file.read_bytes()).hexdigest()

    def headline(recorded, **options):
        passed, lines = in_words(replay(recorded, workers=1, **options))
        assert passed
        return lines[0]

    assert f"5 round(s), which are said to be those of run {run}" in headline(second, parents=False)
    orchestrator.export(second, tmp_path / "second.zip")
    said = headline(tmp_path / "second.zip")
    assert f"Not checked: in run {run}, the first 3 round(s), since the line starts from" in said
    assert said.endswith(f"trained elsewhere, the file with SHA-256 {id}.")
    inputs = first.manifest.result.inputs
    shorter = inputs.model_copy(update={"parent": inputs.parent.model_copy(update={"rounds": 2})})
    assert "parent" in kinds(replay(resealed(first.manifest, inputs=shorter), workers=1))
    (store / f"models/{id}.ubj").unlink()
    assert headline(first).endswith("trained elsewhere, whose file is not at hand.")


def holding_other_trees(run, **changes):
    """Return the run with a leaf altered in its file, and only that file's hash recomputed."""
    forged = with_an_altered_leaf(run, 0)
    hashed = {"sha256": forged.manifest.result.model.sha256}
    model = run.manifest.result.model.model_copy(update=hashed)
    return Bundle(resealed(run.manifest, model=model, **changes), forged.model)


@pytest.mark.thorough
def test_under_another_xgboost_the_files_trees_are_still_compared(train, replay, events, tmp_path):
    run = train(table(300), "value", features=["x"], rounds=1)
    older = run.manifest.result.inputs.model_copy(update={"xgboost": "3.2.9"})
    run.save(again := tmp_path / "again")
    assert replay(resealed(run.manifest, inputs=older), workers=1).identical
    holding_other_trees(run, inputs=older).save(tmp_path / "forged")
    verdict = replay(tmp_path / "forged", workers=1, out=again)
    assert (verdict.identical, verdict.first_difference) == (False, None)
    assert "result: the model file does not hold" in "".join(map(str, verdict.changes))
    assert any(text.startswith("Replacing an earlier record") for text in notices(events))


@pytest.mark.thorough
def test_verify_checks_a_parents_trees_and_a_watched_holdouts_table(train, store):
    fit = partial(train, table(300), "value", features=["x"], rounds=1)
    parent = fit(holdouts={"later": table(50, 9)}, watch=["later"])
    child, result = fit(parent=parent), parent.manifest.result
    assert (orchestrator.verify(parent).ok, orchestrator.verify(child).ok) == (True, True)
    swapped = resealed(parent.manifest, holdouts={"later": result.inputs.dataset})
    assert "not the table that the rounds scored" in orchestrator.verify(swapped).problems[0]
    forged = holding_other_trees(parent)
    shutil.rmtree(store / "runs" / result.run)
    Store.at(store).put_run(forged.manifest, forged.model)
    assert "its manifest describes: round 0" in orchestrator.verify(child).problems[0]


def test_other_data_stops_at_the_first_round_and_says_so(moved, frame, replay):
    verdict = replay(moved, frame.iloc[100:], workers=1)
    assert (verdict.identical, verdict.first_difference, verdict.rounds) == (False, 0, 1)
    (change,) = verdict.changes
    assert change.kind == "data"
    assert "19,900 where there were 20,000" in change.detail


@pytest.mark.thorough
def test_a_validation_table_of_its_own_is_read_again(frame, train, replay, store, tmp_path):
    held = write(table(300, 4), tmp_path / "held")
    run = train(frame.head(2000), "value", features=FEATURES, rounds=2, validation=held)
    assert replay(run, workers=2).identical
    shutil.rmtree(store)
    assert replay(run, frame.head(2000), workers=1).identical
    verdict = replay(run, frame.head(2000), validation=table(300, 5), workers=1)
    assert (verdict.identical, verdict.first_difference) == (False, None)
    assert "data" in kinds(verdict)


@pytest.mark.parametrize("damage", ["flip", "delete"])
def test_a_damaged_chunk_is_named_and_refused(damage, moved, replay, store):
    chunk = orchestrator.load(moved).manifest.result.inputs.dataset.chunks[0].id
    if damage == "delete":
        shutil.rmtree(store / "chunks" / chunk)
    else:
        content = bytearray((file := store / "chunks" / chunk / "features/c.0.0").read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    with pytest.raises(DamagedError, match=f"Chunk {chunk}"):
        replay(moved)
    found = orchestrator.verify(moved)
    assert not found.ok
    assert [chunk in problem for problem in found.problems] == [True]


def recipe(content):
    return content["result"]["inputs"]["recipe"]


EDITS = {
    "eta": (lambda m: recipe(m)["params"].update(eta=0.31), 0),
    "rounds": (lambda m: recipe(m).update(rounds=3), 3),
    "a round's digest": (lambda m: m["result"]["history"][2].update(digest="0" * 64), 2),
    "the model digest": (lambda m: m["result"]["model"].update(digest="0" * 64), None),
    "the file's hash": (lambda m: m["result"]["model"].update(sha256="0" * 64), None),
    "the bins": (lambda m: m["result"].update(bins="0" * 64), None),
    "a metric": (lambda m: m["result"]["metrics"]["validation"].update(logloss=0.1), None),
    "a holdout's metric": (lambda m: m["result"]["metrics"]["later"].update(logloss=0.1), None),
}


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_is_caught_even_with_the_manifests_hashes_recomputed(case, moved, replay):
    change, round = EDITS[case]
    edit(moved, change, reseal=True)
    verdict = replay(moved, workers=1)
    assert (verdict.identical, verdict.first_difference) == (False, round)
    assert round is not None or kinds(verdict) == {"result"}


def test_an_edited_recipe_is_named_even_if_the_trees_stay(moved, replay):
    edit(moved, lambda content: recipe(content).update(guard="off"))
    verdict = replay(moved, workers=1)
    assert (verdict.identical, verdict.first_difference) == (False, None)
    assert "recipe: guard was repair and is off" in map(str, verdict.changes)
    assert "manifest" in kinds(verdict)
    with pytest.raises(DamagedError, match="was edited"):
        orchestrator.load(moved)


def test_other_packages_and_hardware_are_reported(moved, replay):
    def elsewhere(content):
        for machine in content["provenance"]["machines"]:
            machine.update(cpu="Other", packages=machine["packages"] | {"numpy": "1.0"})

    edit(moved, elsewhere, reseal=True)
    verdict = replay(moved, workers=1)
    assert verdict.identical
    packages, hardware = verdict.changes
    assert str(packages).startswith("packages: numpy was 1.0 and is")
    assert str(hardware).startswith("hardware: the CPU was Other and is")
    assert verdict.next_steps == []
    edit(moved, EDITS["eta"][0], reseal=True)
    said = "\n".join(in_words(replay(moved, workers=1))[1])
    assert "replay(run, recorded_packages=True)" in said
    assert 'audit(run, independent=True, rounds="all")' in said


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: recipe(m)["params"].update(updater="refresh"), "cannot be replayed"),
        (lambda m: m["result"]["inputs"].update(guarantee="pinned"), "contradict"),
        (lambda m: m["result"]["inputs"].update(arithmetic=99), "arithmetic 99"),
        (lambda m: m["result"]["inputs"]["dataset"]["chunks"][0].update(id="../x"), "chunks.0.id"),
        (lambda m: m.update(format=2), "Upgrade"),
    ],
)
def test_a_manifest_is_checked_like_any_input(change, message, moved, replay):
    edit(moved, change)
    with pytest.raises(InputError, match=message):
        replay(moved)


def test_verify_checks_the_digest_the_model_and_the_bins(moved, store):
    manifest = orchestrator.load(moved).manifest
    found = orchestrator.verify(moved, expect=manifest.digest)
    assert (found.ok, found.chunks, found.problems) == (True, 2, [])
    assert "not the expected" in orchestrator.verify(moved, expect="0" * 64).problems[0]
    edit(moved, EDITS["a round's digest"][0], reseal=True)
    assert orchestrator.verify(moved).problems == [
        "model: round 2 of the file does not give the recorded digest."
    ]
    (moved / "model.ubj").write_bytes(b"other")
    (store / f"bins/{manifest.result.bins}.json").write_text("{}")
    model, bins = orchestrator.verify(moved).problems
    assert "is not the model" in model
    assert manifest.result.bins in bins
