"""After an erasure the store holds nothing of the row, and all else that it held."""

import base64
import json
import re
import shutil
import threading
import zipfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr

import orchestrator
from orchestrator import DamagedError, InputError
from orchestrator.records.lineage import Origin, SourceFile
from orchestrator.runs.erasure.mentions import Redactor
from orchestrator.runs.erasure.sought import Sought
from orchestrator.store import leases
from orchestrator.store.chunks import read_chunk
from orchestrator.store.erased import remaining
from orchestrator.store.folder import Folder
from orchestrator.store.store import _NAMES, Store
from tests.clusters import command, command_json, notices
from tests.keys import key_pair
from tests.minio import Minio

WHO, NOTE, INCOME = "P-0007", "lives on Elm Street", np.float32(98_765.43)
ROLES = {"id": "person", "keep": "note", "rounds": 2}
ERASED = r"erased from the store .* on \d{4}-\d\d-\d\d \(erasure [0-9a-f]{12}\)"


def people(start, rows=300):
    rng = np.random.default_rng(start)
    frame = pd.DataFrame(
        {
            "income": rng.normal(size=rows).astype("float32"),
            "region": rng.choice(["north", "south", None], rows),
            "person": [f"P-{start + at:04}" for at in range(rows)],
            "note": "none",
            "y": rng.integers(2, size=rows),
        }
    )
    frame.loc[frame["person"] == WHO, ["income", "note"]] = INCOME, NOTE
    return frame


def decoded(path):
    """Return all bytes of a store's file, with no help from the product."""
    content = path.read_bytes()
    if re.fullmatch(r"c(\.0)+", path.name) and (path.parent / "zarr.json").exists():
        return content + zarr.open_array(path.parent, mode="r")[...].tobytes()
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    if path.parent.name == "bins" and path.suffix == ".json":
        return content + b"".join(map(base64.b64decode, json.loads(content)["edges"]))
    if path.name.endswith(".dsse.json"):
        return content + base64.b64decode(json.loads(content)["payload"])
    return content


def traces(store, *needles):
    """Return the top folders in which some object has the person's id, note or income."""
    needles = needles or (WHO.encode(), NOTE.encode(), INCOME.tobytes())
    files = (path for path in Path(store).rglob("*") if path.is_file())
    found = (path for path in files if any(map(decoded(path).__contains__, needles)))
    return {path.relative_to(store).parts[0] for path in found}


def files_of(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def run_id(run):
    return run.manifest.result.run


@pytest.fixture(scope="module")
def built(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("erasure")
    store, january, february = folder / "store", folder / "january.csv", people(1_000)
    people(0).to_csv(january, index=False)
    place = {"client": client, "workers": 1, "store": store, "progress": False}
    train = partial(orchestrator.train, label="y", **ROLES, **place)
    without = {"filter": [("person", "not in", [WHO, "P-0008"])], "tags": {"without": WHO}}
    runs = SimpleNamespace(
        split=train(january, validation=0.3, out=folder / "split"),
        holdout=train(february, holdouts={"earlier": january}, out=folder / "holdout"),
        child=train(february, parent=folder / "split"),
        filtered=train(january, **without, out=folder / "filtered"),
        cached=train(january, **without),
    )
    return SimpleNamespace(folder=folder, january=january, runs=runs)


@pytest.fixture
def store(built, tmp_path):
    return Path(shutil.copytree(built.folder / "store", tmp_path / "store"))


def test_rows_has_the_ids_of_holdouts_and_the_rows_of_parents(built, tmp_path):
    orchestrator.export(built.runs.holdout, tmp_path / "holdout.zip")
    orchestrator.export(built.runs.child, tmp_path / "child.zip")
    columns = ["person", "income", "note", "y"]
    for run, sets in (
        (built.runs.holdout, "earlier"),
        (tmp_path / "holdout.zip", "earlier"),
        (built.runs.child, "parent/"),
        (tmp_path / "child.zip", "parent/"),
    ):
        rows = orchestrator.rows(run, predictions=True)
        found = rows[rows["set"].str.startswith(sets)].sort_values("person")
        assert found[columns].to_numpy().tolist() == people(0)[columns].to_numpy().tolist()
        expected = orchestrator.predict(run, people(0))["prediction"]
        assert found["prediction"].tolist() == expected.tolist()
        assert len(rows) == 600
    assert len(built.runs.child.rows(sets="train")) == 300


def test_find_lists_every_role_and_changes_nothing(built, store):
    before, runs = files_of(store), built.runs
    found = orchestrator.find(WHO, store=store)
    side = runs.split.rows().set_index("person").loc[WHO, "set"]
    assert {run.run: run.sets for run in found.runs} == {
        run_id(runs.split): {side: 1},
        run_id(runs.holdout): {"earlier": 1},
        run_id(runs.child): {f"parent/{side}": 1},
    }
    assert sorted(dataset.columns for dataset in found.datasets) == [[], ["person"]]
    assert sorted(name.split("/")[0] for name in found.records) == ["origins", "runs", "runs"]
    plan = orchestrator.erase(WHO, store=store)
    assert (plan.datasets, plan.record) == (found.datasets, None)
    assert "Would erase 2 row(s)" in plan._repr_html_()
    assert orchestrator.find("p-0007", store=store).similar == [WHO]
    assert not orchestrator.find("P-000", store=store).datasets
    assert files_of(store) == before


@pytest.mark.extras
def test_no_object_of_the_store_keeps_a_byte_of_the_row(built, store, tmp_path):
    saved = shutil.copytree(built.folder / "filtered", tmp_path / "filtered")
    orchestrator.sign(saved, key_pair(tmp_path, "key").private, store=store)
    orchestrator.evaluate(built.runs.split, people(0, 20), store=store)
    chunk = built.runs.split.manifest.result.inputs.dataset.chunks[0].id
    shutil.copytree(store / "chunks" / chunk, store / "chunks" / ("0" * 64))
    for name in (f"tmp/{'0' * 32}.spill/a.run", f"datasets/.a.json.{'0' * 16}.partial"):
        Folder(str(store)).write(name, NOTE.encode())
    (store / "mine.txt").write_text("a user's own file")
    assert traces(store) >= {"chunks", "bins", "origins", "runs", "signed", "tmp", "datasets"}
    models = files_of(store / "models")

    done = orchestrator.erase(WHO, yes=True, tags={"request": "R-12"}, store=store)
    assert traces(store) == set()
    # Erase has to be taught any new kind of object.
    known = "memos ids datasets origins checkpoints models bins chunks tmp runs signed erased"
    assert set(_NAMES) == {*known.split(), "erasures"}
    assert files_of(store / "models") == models
    assert (store / "mine.txt").exists()
    assert not list((store / "memos").iterdir())
    for run in vars(built.runs).values():
        assert orchestrator.load(run_id(run), store=store).digest == run.digest
    record = json.loads(Path(done.record, "erasure.json").read_text())["result"]
    assert (record["tags"], len(record["runs"]), record["redacted"]) == ({"request": "R-12"}, 3, 4)
    again = orchestrator.find(WHO, store=store)
    assert (again.datasets, again.runs, again.records) == ([], [], [])


def test_a_blanked_manifest_is_sound_and_keeps_its_claim(built, store, replay):
    orchestrator.erase(WHO, yes=True, store=store)
    id = run_id(built.runs.filtered)
    first, second = Store.at(store).manifests(id)
    assert first.provenance.workflow.data.filter == [[("person", "not in", ["[erased]", "P-0008"])]]
    assert (second.provenance.computed_by, first.result) == (first.digest, second.result)
    assert replay(id, store=store, workers=1).identical
    orchestrator.rm(built.runs.cached, store=store)
    assert Store.at(store).manifests(id) == [first]
    orchestrator.rm(built.folder / "filtered", store=store)
    assert id not in Store.at(store).runs()


def test_what_is_left_is_what_the_source_gives_without_the_rows(built, store, client, tmp_path):
    for id in (WHO, "P-0100"):
        orchestrator.erase(id, yes=True, store=store)
        orchestrator.gc(store=store)
    rest = people(0).query("person not in (@WHO, 'P-0100')")
    place = {"client": client, "workers": 1, "store": tmp_path / "other", "progress": False}
    fresh = orchestrator.train(rest, "y", holdouts={"same": rest}, watch=["same"], **ROLES, **place)
    recorded = built.runs.split.manifest.result.inputs.dataset
    holdout = built.runs.holdout.manifest
    for old, new in (
        (recorded, fresh.manifest.result.inputs.dataset),
        (holdout.result.holdouts["earlier"], fresh.manifest.result.holdouts["same"]),
        (holdout.provenance.with_ids["earlier"], fresh.manifest.provenance.with_ids["same"]),
    ):
        assert remaining(Store.at(store), old) == new == Store.at(store).dataset(new.id)
        assert read_chunk(Store.at(store), new.chunks[0], new.table_schema).key.size == 298


def test_each_command_that_needs_the_rows_says_why_they_are_gone(
    built, store, train, client, events, tmp_path
):
    orchestrator.erase(WHO, yes=True, store=store)
    run, place = built.folder / "split", {"client": client, "workers": 1, "progress": False}
    for call in (
        partial(orchestrator.replay, run, **place),
        partial(orchestrator.replay, built.runs.child, **place),
        partial(orchestrator.audit, run, **place),
        partial(orchestrator.validate, run, **place),
        partial(orchestrator.rows, run),
        partial(orchestrator.rows, built.runs.holdout),
        partial(orchestrator.export, run, tmp_path / "run.zip"),
        partial(orchestrator.export, built.runs.child, tmp_path / "run.zip"),
    ):
        with pytest.raises(DamagedError, match=f"{ERASED}.*refit"):
            call(store=store)
    assert re.search(ERASED, orchestrator.verify(run, store=store).problems[0])
    assert orchestrator.verify(run, store=store, data=False).ok
    assert len(orchestrator.rows(built.runs.child, store=store, progress=events.append)) == 300
    assert re.search(ERASED, notices(events)[-1])

    for again in ({"data": built.january}, {"data": people(1_000), "validation": built.january}):
        with pytest.raises(InputError, match=f"still has a row that was {ERASED}"):
            train(label="y", **again, **ROLES)
    assert traces(store) == set()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.thorough)])
def test_a_kill_at_any_step_loses_nothing_else(built, tmp_path, monkeypatch, step):
    def state(store):
        orchestrator.gc(store=store)
        names = (path.relative_to(store) for path in files_of(store))
        return {name for name in names if name.parts[0] not in ("erasures", "leases")}

    def copy(name):
        return Path(shutil.copytree(built.folder / "store", tmp_path / name))

    def failing(change):
        def call(folder, name, *content):
            if not name.startswith(("leases/", "memos/")) and not re.match("chunks/.*/.*/", name):
                changes.append(name)
                if len(changes) == fatal:
                    raise Killed
            change(folder, name, *content)

        return call

    for name in ("write", "remove"):
        monkeypatch.setattr(Folder, name, failing(getattr(Folder, name)))
    changes, fatal = [], None
    whole = copy("whole")
    orchestrator.erase(WHO, yes=True, store=whole)
    steps = range(1, len(changes) + 1, step)
    expected = state(whole)
    for at in steps:
        changes, fatal, store = [], at, copy(str(at))
        with pytest.raises(Killed):
            orchestrator.erase(WHO, yes=True, store=store)
        orchestrator.gc(store=store)
        done = orchestrator.erase(WHO, yes=True, store=store)
        assert state(store) == expected, changes[at - 1]
        assert len(json.loads(Path(done.record, "erasure.json").read_text())["result"]["runs"]) == 3
    assert traces(store) == set()


def test_it_waits_for_jobs_and_holds_off_jobs_and_gc(store, monkeypatch):
    monkeypatch.setattr(leases, "_PAUSE", 0.002)
    waiting, seen = threading.Event(), []

    def listener(event):
        if isinstance(event, orchestrator.Notice):
            waiting.set()
        elif event.stage == "Rewriting chunks":
            holders = {lease.holder for lease in leases.read_leases(Store.at(store))[0]}
            seen.append((holders, orchestrator.gc(store=store).removed))

    erasing = partial(orchestrator.erase, WHO, yes=True, store=store, progress=listener)
    thread = threading.Thread(target=erasing)
    with leases.job_lease(Store.at(store), print):
        thread.start()
        assert waiting.wait(60)
        assert "chunks" in traces(store)
    thread.join()
    assert seen == [({"gc", "job"}, [])] * 2
    assert traces(store) == set()


@pytest.mark.extras
def test_the_record_can_be_signed_and_verified(built, store, tmp_path):
    key, other = key_pair(tmp_path, "key"), key_pair(tmp_path, "other")
    with pytest.raises(InputError, match="A tag has the id"):
        orchestrator.erase(WHO, yes=True, tags={"for": WHO}, store=store)
    record = Path(orchestrator.erase(WHO, yes=True, store=store).record)
    orchestrator.sign(record, key.private, signer="privacy")
    verdict = orchestrator.verify(record / "erasure.json", key=key.public)
    assert (verdict.ok, verdict.manifest) == (True, record.name)
    assert [(each.signer, each.verified) for each in verdict.signatures] == [("privacy", True)]
    assert "record of erasure" in verdict._repr_html_()
    assert "there is none by" in orchestrator.verify(record, key=other.public).problems[0]

    shutil.copytree(built.folder / "store/chunks", store / "chunks", dirs_exist_ok=True)
    assert [each[:5] for each in orchestrator.verify(record).problems] == ["Chunk"] * 2
    copy = Path(shutil.copytree(record, tmp_path / "copy"))
    assert orchestrator.verify(copy, key=key.public).ok
    file = copy / "erasure.json"
    file.write_text(file.read_text().replace('"rows": 1', '"rows": 2'))
    assert len(orchestrator.verify(copy, key=key.public).problems) == 2
    with pytest.raises(DamagedError, match="was edited"):
        orchestrator.sign(copy, key.private)


@pytest.fixture
def empty(tmp_path):
    return tmp_path / "empty"


@pytest.fixture
def prepare(client, empty):
    return partial(orchestrator.prepare, client=client, workers=1, store=empty, progress=False)


@pytest.mark.parametrize("format", ["csv", pytest.param("parquet", marks=pytest.mark.thorough)])
def test_ids_are_taken_as_users_have_them(prepare, empty, tmp_path, format):
    frame = people(1_000, 6)[["income", "y"]].assign(
        big=np.array([0, 0, 1, 2, 3, 4]) + 2**53 + 1, code=["007", "007", "7", "07", "8", "9"]
    )
    getattr(frame, f"to_{format}")(tmp_path / f"rows.{format}", index=False)
    prepare(tmp_path / f"rows.{format}", "y", id="big", keep="code")
    find = partial(orchestrator.find, store=empty)
    assert [find(2**53 + at).rows for at in range(3)] == [0, 2, 1]
    assert [find(id).rows for id in ("007", "7", 7, np.int64(7), 7.0, "0007")] == [2, 1, 1, 1, 1, 0]
    assert find("7").similar == ["007", "07"]
    with pytest.raises(InputError, match="may have rounded it"):
        find(float(2**53 + 2))
    assert orchestrator.erase(str(2**53 + 1), yes=True, store=empty).rows == 2
    assert [find(id).rows for id in (2**53 + 1, 2**53 + 2, "007", "7")] == [0, 1, 0, 1]


def test_a_number_is_erased_only_where_it_is_the_id(prepare, empty):
    frame = people(1_000, 24)[["income", "y"]].assign(customer=range(24), month=[*range(12)] * 2)
    conditions = [("customer", "<", 20), ("income", "<", 7), ("month", "!=", 3)]
    data = prepare(frame, "y", id="customer", categorical=["month"], filter=conditions)
    erase = partial(orchestrator.erase, yes=True, store=empty)
    with pytest.raises(InputError, match=r'"customer" \(1 row\(s\)\), "month" \(2 row\(s\)\)'):
        erase(7)
    with pytest.raises(InputError, match=r'"month" \(a filter\)'):
        erase(3)
    with pytest.raises(InputError, match='Did you mean "customer"'):
        erase(7, column="custmer")
    assert [erase(7, column="customer").rows, erase(19).rows, erase(20).rows] == [1, 1, 0]
    left = remaining(Store.at(empty), data.dataset)
    assert left.rows == data.rows - 2
    assert Store.at(empty).origin(left).filter == [[("customer", "<", "[erased]"), *conditions[1:]]]


def test_other_peoples_rows_with_the_value_go_only_if_their_column_is_named(prepare, empty):
    prepare(
        people(0, 20).assign(referrer=[WHO, "P-0001"] * 10),
        "y",
        id="person",
        keep="referrer",
        drop="note",
    )
    erase = partial(orchestrator.erase, yes=True, store=empty)
    for value, column in ((WHO, "referrer"), ("north", "region")):
        with pytest.raises(InputError, match=f'"{column}" .* column='):
            erase(value)
    assert [erase(WHO, column="person").rows, erase("P-0008").rows] == [1, 1]


def test_a_dataset_with_no_ids_no_origin_and_no_run_stays(built, store, client):
    frame = people(2_000, 20)[["income", "region", "y"]]
    data = orchestrator.prepare(frame, "y", client=client, workers=1, store=store, progress=False)
    (store / f"origins/{data.dataset.id}.json").unlink()  # as a release without origins left it
    orchestrator.evaluate(built.runs.split, frame, store=store)
    done = orchestrator.erase(WHO, yes=True, store=store)
    assert f"cannot be searched: {data.dataset.id[:12]}." in done.not_reached[0]
    assert Store.at(store).lists_chunks_of(Store.at(store).dataset(data.dataset.id))


@pytest.mark.parametrize(
    ("values", "example"),
    [
        ([2**30 + 1, 2**30 + 2], b"1073741825"),
        (pd.to_datetime(["2024-01-03 12:00:01", "2024-01-03 12:00:02"]), b"03 12:00:01"),
    ],
)
def test_a_warning_and_a_claim_lose_what_they_quote(train, empty, tmp_path, values, example):
    frame = people(0, 40).assign(seen=[*values] * 20)
    out = tmp_path / f"with-{WHO}"
    train(frame, "y", features=["income", "seen"], **ROLES, store=empty, out=out)
    assert traces(empty, example) >= {"origins", "runs"}
    orchestrator.erase(WHO, yes=True, store=empty)
    assert traces(empty, example) == traces(empty) == set()
    orchestrator.rm(out, store=empty)
    assert not Store.at(empty).runs()


def test_a_scored_table_loses_the_row_and_not_its_lookalikes(train, empty):
    alike = people(0, 20).assign(income=1.0, region="north", y=[0, 1] * 10)
    run = train(people(1_000), "y", validation=alike, **ROLES, store=empty)
    assert [each.sets for each in orchestrator.find(WHO, store=empty).runs] == [{"validation": 1}]
    orchestrator.erase(WHO, yes=True, store=empty)
    assert remaining(Store.at(empty), run.manifest.result.inputs.validation).rows == 19


def test_it_says_what_it_cannot_reach(train, empty):
    frame = people(0, 40)
    train(frame, "y", categorical=["person"], rounds=1, store=empty)
    blind = train(frame[["income", "y"]][1:], "y", rounds=1, store=empty)
    done = orchestrator.erase(WHO, column="person", yes=True, store=empty)
    assert [each.columns for each in done.datasets] == [["person"]]
    said = "\n".join(done.not_reached)
    assert f"cannot be searched: {blind.manifest.result.inputs.dataset.id[:12]}." in said
    assert "or the id if that was trained on" in said
    assert traces(empty, WHO.encode()) == {"models"}


def test_a_table_without_ids_is_reached_if_it_surely_has_the_same_rows(prepare, empty):
    frame = people(0, 40).assign(age=np.arange(40) % 7, debt=np.arange(40) % 5 / 2)
    prepare(frame, "y", id="person", features=["income", "region"])
    same = prepare(frame, "y", features=["debt", "income"])
    fewer = prepare(frame, "y", features=["region"])
    vague = prepare(frame, "y", features=["region", "age"])
    other = prepare(frame.assign(y=[1 - frame["y"][0], *frame["y"][1:]]), "y", features=["income"])
    orchestrator.erase(WHO, yes=True, store=empty)
    left = [remaining(Store.at(empty), data.dataset) for data in (same, fewer, vague, other)]
    assert [dataset.rows for dataset in left] == [39, 39, 40, 40]
    assert (
        left[0] == prepare(frame[frame["person"] != WHO], "y", features=["debt", "income"]).dataset
    )


@pytest.mark.parametrize(
    ("id", "text", "blanked"),
    [
        ("O'Neil", "WHERE name <> 'O''Neil' OR 'O''Neill'", "WHERE name <> '#' OR 'O''Neill'"),
        ("a@b.se", "/data/mail=a%40b.se/0.parquet", "/data/mail=#/0.parquet"),
        (7, "Customer NOT IN (17, 7) AND age > 7", "Customer NOT IN (17, #) AND age > 7"),
        (7, "/data/customer=7/7.parquet", "/data/customer=#/7.parquet"),
        (2**53 + 1, f"/{2**53 + 1}/{2**53 + 1}0.csv", f"/#/{2**53 + 1}0.csv"),
    ],
)
def test_queries_and_paths_lose_the_id_and_nothing_else(id, text, blanked):
    origin = Origin(sources=[SourceFile(set="train", location=text, query=text, rows=7)])
    (file,) = Redactor(Sought.of(id), None, {"customer"}).record(origin).sources
    assert file.location == file.query == blanked.replace("#", "[erased]")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "roles",
    [
        {"group": "query", "params": {"objective": "rank:ndcg"}},
        {"partition_by": "month", "settings": {"review.by": ["note"]}},
    ],
)
def test_a_holdout_that_spells_its_codes_otherwise_loses_the_row(train, empty, tmp_path, roles):
    def coded(start):
        numbers = start + np.arange(40)
        return people(start, 40).assign(person=numbers, query=numbers // 5, month=numbers % 2)

    padded = {name: coded(1_000)[name].map("{:06}".format) for name in ("person", "query")}
    coded(1_000).assign(**padded).to_csv(tmp_path / "rows.csv", index=False)
    roles = {"features": ["income", "region", "month"], **ROLES, **roles}
    run = train(tmp_path / "rows.csv", "y", holdouts={"h": coded(2_000)}, store=empty, **roles)
    income = coded(2_000)["income"].to_numpy()[7]
    assert run.rows().set_index("person").loc["002007", "income"] == income
    assert orchestrator.erase("002007", yes=True, store=empty).rows == 2
    assert traces(empty, b"002007", income.tobytes()) == set()


@pytest.mark.thorough
def test_an_erased_table_does_not_come_back_as_a_holdout(train, empty):
    train(people(0), "y", **ROLES, store=empty)
    orchestrator.erase(WHO, yes=True, store=empty)
    with pytest.raises(InputError, match="still has a row that was erased"):
        train(people(1_000), "y", holdouts={"earlier": people(0)}, **ROLES, store=empty)
    orchestrator.erase(WHO, yes=True, store=empty)
    assert traces(empty) == set()


@pytest.mark.thorough
def test_a_refit_is_the_run_on_the_other_rows(built, store, train, client, tmp_path):
    orchestrator.erase(WHO, yes=True, store=store)
    orchestrator.gc(store=store)
    refit = partial(orchestrator.refit, store=store, client=client, workers=1, progress=False)
    rest = people(0).query("person != @WHO")
    assert run_id(refit(built.folder / "split")) == run_id(
        train(rest, "y", **ROLES, store=tmp_path / "other")
    )
    rows = refit(built.folder / "holdout").rows(sets="earlier")
    assert sorted(rows["person"]) == rest["person"].tolist()
    refit(built.folder / "filtered")
    assert traces(store) == set()


@pytest.mark.thorough
def test_folds_and_trials_are_found_on_their_side(client, empty):
    place = {"client": client, "workers": 1, "store": empty, "progress": False}
    settings = {"params": {"objective": "binary:logistic"}, **ROLES, **place}
    folds = orchestrator.cv(people(0), "y", folds=3, **settings)
    space = {"search.trials": 2, "search.space": {"max_depth": [2, 3]}}
    trials = orchestrator.search(people(0), "y", validation=0.3, settings=space, **settings)
    found = {each.run: each for each in orchestrator.find(WHO, store=empty).runs}
    for run in (*folds.folds, *trials.runs):
        side = run.rows().set_index("person").loc[WHO, "set"]
        assert found[run_id(run)].sets == {side: 1}
    orchestrator.erase(WHO, yes=True, store=empty)
    assert traces(empty) == set()


@pytest.mark.thorough
def test_a_released_store_loses_a_query(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/format-1"
    store = shutil.copytree(fixture / "store", tmp_path / "store")
    queries = pd.read_csv(fixture / "rows.csv", dtype=str)["query"]
    id, runs = queries[0], Store.at(store).runs()
    assert traces(store, id.encode()) == {"chunks"}
    done = command_json("erase", "--id", id, "--yes", "--store", store)
    by_id = [each["rows"] for each in done["datasets"] if each["columns"]]
    assert by_id == [(queries == id).sum()] * 2
    assert traces(store, id.encode()) == set()
    assert "The id was not found" in command("find", "--id", id, "--store", store).stdout
    assert Store.at(store).runs() == runs
    assert all(orchestrator.load(run, store=store) for run in runs[::8])


@pytest.mark.slow
@pytest.mark.extras
def test_a_bucket_keeps_no_byte_either(built, tmp_path, monkeypatch):
    server, key = Minio(tmp_path), key_pair(tmp_path, "key")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.start()
    try:
        files = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        files.mkdir("bucket")
        files.put(str(built.folder / "store"), "bucket/store", recursive=True)
        done = command_json("erase", "--id", WHO, "--yes", "--store", "s3://bucket/store")
        command_json("sign", done["record"], "--key", key.private)
        assert command_json("verify", done["record"], "--key", key.public)["ok"]
        files.get("bucket/store", str(tmp_path / "copy"), recursive=True)
    finally:
        server.stop()
    assert (done["rows"], len(done["records"])) == (2, 3)
    assert "old versions" in done["not_reached"][-1]
    assert traces(tmp_path / "copy") == set()
    assert len(Store.at(tmp_path / "copy").runs()) == 4


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["group", "partition", "repeated"])
def test_every_layout_is_rewritten_as_its_source_would_be(prepare, empty, tmp_path, kind):
    frame = pd.concat([people(4, 8)] * 3, ignore_index=True).assign(loan=np.arange(24) // 2)
    kept = (frame["person"] != WHO).to_numpy()
    roles = {
        "group": {"group": "person", "drop": ["note", "loan"]},
        "partition": {"id": "loan", "partition_by": "person", "features": ["income"]},
        "repeated": {"id": "loan", "keep": ["person", "note"]},
    }[kind]
    whole = prepare(frame, "y", **roles)
    assert orchestrator.erase(WHO, column="person", yes=True, store=empty).rows == 3
    fresh = prepare(frame[kept], "y", **roles, store=tmp_path / "other")
    assert remaining(Store.at(empty), whole.dataset) == fresh.dataset
    assert traces(empty) == set()


@pytest.mark.thorough
def test_a_query_is_erased_from_sparse_rows(prepare, empty, tmp_path):
    lines = [f"{at % 2} qid:{at // 3} {at % 5}:{at}.5 6:1\n" for at in range(30)]
    (tmp_path / "all.libsvm").write_text("".join(lines))
    (tmp_path / "rest.libsvm").write_text("".join(line for line in lines if "qid:7" not in line))
    whole = prepare(tmp_path / "all.libsvm", "label")
    assert orchestrator.erase(7, yes=True, store=empty).rows == 3
    fresh = prepare(tmp_path / "rest.libsvm", "label", store=tmp_path / "other")
    assert remaining(Store.at(empty), whole.dataset) == fresh.dataset
