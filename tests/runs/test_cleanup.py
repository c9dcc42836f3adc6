import json
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator import DamagedError, InputError, Progress, RoundDone, StoreError
from orchestrator.cli.entry import app
from orchestrator.store import folder, leases
from orchestrator.store.store import Store
from tests import generated
from tests.recovery.stored import Clock, MadeUp, files

FIRST, SECOND, UNFINISHED = MadeUp((0, 1)), MadeUp((1, 2)), MadeUp((3,))

SPILLS = f"tmp/{32 * 'a'}"


@pytest.fixture
def stored(store):
    stored = Store.prepare(store)
    SECOND.finish(stored, "2026-02")
    FIRST.finish(stored, "2026-01")
    UNFINISHED.begin(stored)
    return stored


def test_the_commands_list_forget_and_collect(stored, store):
    def ask(*arguments):
        done = CliRunner().invoke(app, [*arguments, "--store", str(store)], catch_exceptions=False)
        return json.loads(done.stdout) if "--json" in arguments else done.stdout.splitlines()

    first, second = (stored.manifests(run.id)[0].result.model.digest for run in (FIRST, SECOND))
    assert [line.split() for line in ask("ls")[1:]] == [
        [UNFINISHED.id[:12], "model", "-", "unfinished", "-", "-", "reg:gamma", "-", "-"],
        [SECOND.id[:12], "model", second[:12], "2026-02", "ann", "-", "reg:gamma", "1", "-"],
        [FIRST.id[:12], "model", first[:12], "2026-01", "ann", "-", "reg:gamma", "1", "-"],
    ]
    assert ask("gc", "--json")["removed"] == [f"bins/{UNFINISHED.bins.id}.json"]
    assert ask("rm", FIRST.id[:6], "--json") == {"run": FIRST.id}
    assert [run["run"] for run in ask("ls", "--json")["runs"]] == [SECOND.id, UNFINISHED.id]
    before = files(stored)
    *names, total = ask("gc", "--dry-run")
    assert files(stored) == before
    assert set(names) == {n for n in FIRST.parts - SECOND.parts if "checkpoints" not in n}
    assert total.startswith("Would remove 4 object(s)")
    assert ask("gc", "--json")["removed"] == names
    assert not any(map(stored.exists, FIRST.parts - SECOND.parts))
    assert all(map(stored.exists, SECOND.parts | UNFINISHED.to_resume))


@pytest.mark.parametrize(
    ("run", "complaint"),
    [("abc", "6 or more digits"), ("../../etc/x", "6 or more digits"), ("abcdef", "has 0 runs")],
)
def test_rm_refuses_what_names_no_run(store, run, complaint):
    with pytest.raises(InputError, match=complaint):
        orchestrator.rm(run, store=Store.prepare(store).location)


def test_rm_refuses_the_start_of_two_ids(store):
    for digit in "01":
        Store.prepare(store).write(f"runs/{'a' * 63}{digit}/inputs.json", b"")
    with pytest.raises(InputError, match="has 2 runs"):
        orchestrator.rm("aaaaaa", store=store)


def test_a_folder_that_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "mine").touch()
    with pytest.raises(InputError, match="There is no store"):
        orchestrator.gc(store=tmp_path)
    assert (tmp_path / "models" / "mine").exists()


def test_checkpoints_go_with_the_last_run_that_shares_them(store):
    stored, longer = Store.prepare(store), replace(FIRST, rounds=3)
    for run in (FIRST, longer):
        run.finish(stored)
    orchestrator.rm(longer.id, store=store)
    assert stored.children("checkpoints") == [FIRST.inputs.checkpoint_id]
    orchestrator.rm(FIRST.id, store=store)
    assert stored.children("checkpoints") == []


def test_gc_does_not_guess_what_a_damaged_manifest_needs(stored, store):
    stored.write(f"runs/{FIRST.id}/{FIRST.manifest('2026-01').digest}.json", b"{")
    with pytest.raises(DamagedError, match=f"Run {FIRST.id}.*Remove the run first"):
        orchestrator.gc(store=store)
    assert all(map(stored.exists, FIRST.parts))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_gc_works_on_a_full_disk(store, monkeypatch):
    def full(path, mode, opener):
        Path(path).touch()
        return Path("/dev/full").open(mode)

    (stored := Store.prepare(store)).write(f"{SPILLS}/over", b"rows")
    monkeypatch.setattr(folder, "open", full, raising=False)
    with pytest.raises(StoreError, match="No space left"):
        stored.write("more", b"rows")
    assert orchestrator.gc(store=store).removed == [SPILLS]


def test_gc_stops_if_it_was_held_up_until_its_lease_lapsed(store, monkeypatch):
    def slowly(self, name):
        clock.now += leases.EXPIRY + 1
        return 0

    (stored := Store.prepare(store)).write(f"{SPILLS}/over", b"rows")
    monkeypatch.setattr(leases, "time", clock := Clock())
    monkeypatch.setattr(Store, "size", slowly)
    with pytest.raises(StoreError, match="held up"):
        orchestrator.gc(store=store)
    assert stored.exists(f"{SPILLS}/over")


def test_gc_beside_a_running_job_takes_only_what_the_job_does_not_need(train, store, tmp_path):
    def collect(event):
        if isinstance(event, Progress | RoundDone):
            collections.append(orchestrator.gc(store=store))

    collections = []
    FIRST.ingest(Store.prepare(store))
    run = train(
        generated.table(500),
        "value",
        features=["x", "shop"],
        rounds=3,
        holdouts={"later": generated.table(200, seed=1)},
        out=tmp_path / "out",
        progress=collect,
    )
    assert {collection.running_jobs for collection in collections} == {1}
    assert collections[0].removed == []
    removed = {name for collection in collections for name in collection.removed}
    assert removed == {name for name in FIRST.to_resume if "checkpoints" not in name}
    assert orchestrator.gc(store=store).removed == []
    assert orchestrator.verify(run).ok

    assert orchestrator.rm(tmp_path / "out") == run.manifest.result.run
    orchestrator.gc(store=store)
    assert set(files(Store.at(store))) == {".gitignore", "store.json"}


def test_gc_leaves_the_users_own_files_in_a_stores_folder(store):
    Store.prepare(store)
    theirs = ["datasets/raw.csv", "models/mine.pkl", "tmp/notes", "leases/flat.pdf", "big.partial"]
    for name in theirs:
        (store / name).parent.mkdir(exist_ok=True)
        (store / name).write_text("mine")
    assert orchestrator.gc(store=store).removed == []
    assert all((store / name).exists() for name in theirs)
