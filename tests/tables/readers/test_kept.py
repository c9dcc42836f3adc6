"""Large text files are parsed once, and small ones are joined."""

import gzip
import json
import multiprocessing
import tempfile
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import csv as pa_csv

import orchestrator
from orchestrator.cluster.connect import connect
from orchestrator.cluster.placement import Placement
from orchestrator.errors import DamagedError, InputError
from orchestrator.events import Progress, ignore
from orchestrator.ingest import sources
from orchestrator.ingest.sources import parsed_once
from orchestrator.records.workflow import Data
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.local import LocalSource
from orchestrator.tables.readers import frames, json_lines, kept, parquet, parts, plain_csv
from orchestrator.tables.readers.formats import read, read_each
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.scratch import scratch_folder
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey, survey_each
from tests.tables.pipeline import Surveyed, write

DATA = Data(label="y")
TEXT = "x,y\n" + "".join(f"{at},{at % 2}\n" for at in range(1000))
NUMBERS = [str(at) for at in range(1000)]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The temporary folder, where even small files are kept, in several batches."""
    monkeypatch.setattr(plain_csv, "BATCH_CELLS", 1000)
    monkeypatch.setattr(json_lines, "BATCH_CELLS", 1000)
    monkeypatch.setattr(parts, "_READ_AT_ONCE", 100)
    monkeypatch.setattr(kept, "_LEAST_BYTES", 0)
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def column(batches, name):
    return [cell for batch in batches for cell in batch.table[name].to_pylist()]


def test_a_file_is_not_read_again_and_its_copy_goes_with_its_source(tmp_path, temporary):
    path = write(tmp_path / "a.csv.gz", gzip.compress(TEXT.encode()))
    source = LocalSource(Data(label="y", path=str(path)), None)
    path.unlink()
    assert len(source.surveys[0].pieces) > 3
    batches = source.batches(["x"])
    del source
    assert column(batches, "x") == NUMBERS
    assert list(temporary.iterdir()) == []


def test_a_key_that_a_kept_batch_lacks_is_null(tmp_path, temporary):
    records = [{"x": 1}] * 300 + [{}] * 1000 + [{"z": 2}]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    source = LocalSource(Data(label="x", path=str(path)), None)
    assert column(source.batches(["x", "z"]), "z") == [None] * 1300 + [2]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": ["b", 3], "missing_in": "features"},
        {"categorical": ["count", "mixed", "amount"]},
        {"filter": [["count", ">", 2], ["word", "!=", "a"]]},
        {"filter": [["y", "==", 1]], "id": ["long"], "weight": "count"},
    ],
)
def test_what_the_survey_parsed_is_encoded_as_its_text_is(options, tmp_path, temporary):
    rows = np.arange(400)
    cells = {
        "amount": np.where(rows % 7, (rows % 50 / 4).astype(str), "NA"),
        "count": rows % 5,
        "long": 2**60 + rows,
        "word": np.array(["a", "", "b", "e\u0301", "\u00e9", "NA"])[rows % 6],
        "mixed": np.where(rows < 300, "007", "x"),
        "grouped": np.where(rows < 300, "1.500", "1.234,5"),
        "late": np.where(rows < 200, "", "2"),
        "y": rows % 2,
    }
    path = write(tmp_path / "a.csv", pd.DataFrame(cells).to_csv(index=False))
    options = {"categorical": ["mixed"]} | options
    source = LocalSource(Data(label="y", path=str(path), **options), None)
    whole = Surveyed(path, **options)
    encoder = Encoder.of(whole.schema(), whole.data, source.columns, training=True)
    batches = list(source.batches(encoder.names))
    assert {parts.parsed_name("amount"), parts.parsed_name("word")} < {
        *batches[0].table.schema.names
    }
    tables = [encoder.encode(batch)[0] for batch in batches]
    for at, expected in enumerate(zip(*(t.columns for t, _ in whole.batches()), strict=True)):
        found = [cell for table in tables for cell in table[at].to_pylist()]
        assert repr(found) == repr([cell for some in expected for cell in some.to_pylist()])


def files_in(folder):
    return [file for file in folder.rglob("*") if file.is_file() and file.stat().st_size]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it stands for the full disk")
def test_on_a_full_disk_the_file_is_parsed_again(tmp_path, temporary):
    with kept.shelved([Part(str(write(tmp_path / "a.csv", TEXT)), "csv")]) as (part,):
        third = Path(survey(part, None, DATA).pieces[2].kept)
        third.unlink()
        third.symlink_to("/dev/full")
        (piece,) = survey(part, None, DATA).pieces
        assert [file.name for file in third.parent.iterdir()] == [".lock"]
        assert column(read(piece, None, DATA, ["x"]), "x") == NUMBERS


@pytest.mark.parametrize(("free", "fits"), [(60_000, False), (400_000, True)])
def test_a_copy_takes_at_most_an_eighth_of_the_room(tmp_path, temporary, monkeypatch, free, fits):
    taken = []

    def disk_usage(folder):
        taken.append(sum(file.stat().st_size for file in files_in(temporary)))
        return SimpleNamespace(free=free - taken[-1])

    monkeypatch.setattr(kept.shutil, "disk_usage", disk_usage)
    monkeypatch.setattr(kept, "_MOST_THREADS", 1)
    source = LocalSource(Data(label="y", path=str(write(tmp_path / "a.csv", TEXT))), None)
    assert 0 < max(taken) <= free / 8
    assert bool(files_in(temporary)) == fits
    assert column(source.batches(["x"]), "x") == NUMBERS


def test_a_refused_file_leaves_no_copy_while_its_error_is_held(tmp_path, temporary):
    with pytest.raises(InputError, match="line 1002") as held:
        LocalSource(Data(label="y", path=str(write(tmp_path / "a.csv", TEXT + "1\n1,1\n"))), None)
    assert held.traceback
    assert list(temporary.iterdir()) == []


def test_a_lost_copy_is_damage_and_no_loss_of_rows(tmp_path, temporary):
    source = LocalSource(Data(label="y", path=str(write(tmp_path / "a.csv", TEXT))), None)
    Path(source.surveys[0].pieces[1].kept).unlink()
    with pytest.raises(DamagedError, match=r"copy of .*a\.csv is missing"):
        list(source.batches(["x"]))


def folder_of(tmp_path, *bodies):
    for at, body in enumerate(bodies):
        write(tmp_path / f"day={at}" / "a.csv", "x,y\n" + body)
    return list_files([str(tmp_path)], DATA)


def test_joined_files_keep_their_own_rows_places_and_folder_names(tmp_path):
    files = folder_of(tmp_path, "", "1,0\n2,1\n", "", "3,0\noops,1\n5,1\n", "6,0\n")
    surveys = survey_each(files, DATA)
    assert [found.rows for found in surveys] == [0, 2, 0, 3, 1]
    with pytest.raises(InputError, match=r'day=3/a\.csv, row 2, column "x": "oops".* 83\.3%'):
        Columns(surveys).kind("x")
    (batch,) = read_each([(files[at], None) for at in (1, 3, 4)], DATA, ["x", "day"])
    assert column([batch], "day") == list("113334")
    assert batch.part.place(3).endswith("day=3/a.csv, row 2")


def test_a_total_is_found_in_one_of_the_joined_files(tmp_path):
    sales = "1021.37,11\n2309.11,17\n1877.52,13\n1400.25,19\n"
    with pytest.raises(InputError, match=r"day=1/a\.csv, row 5 is a row of totals"):
        survey_each(folder_of(tmp_path, sales, sales + "6608.25,60\n", sales), DATA)


@pytest.mark.parametrize(
    "late", ["2", "-0", "-0.0", "NaN", "1e999", str(2**53 + 1), '"NA"', '"a"', "true", '1, "z": 1']
)
@pytest.mark.parametrize("usual", ["1", "1.5", '"2024-01-31"', "null"])
def test_arrow_and_python_agree_on_json_lines(tmp_path, monkeypatch, usual, late):
    lines = [f'{{"x": {value}, "y": 0}}\n' for value in [usual] * 300 + [late]]
    part = Part(str(write(tmp_path / "a.jsonl", "".join(lines))), "jsonl")
    (fast,) = json_lines.batches(part, DATA)
    monkeypatch.setattr(json_lines, "_HEAD", len(lines))
    (general,) = json_lines.batches(part, DATA)
    assert fast.table.schema == general.table.schema
    assert repr(fast.table.to_pydict()) == repr(general.table.to_pydict())


def test_only_one_thread_holds_a_batch_of_python_objects(tmp_path, temporary, monkeypatch):
    table, threads = json_lines._table, set()

    def noting(records, part):
        if len(records) > json_lines._HEAD:
            threads.add(threading.current_thread())
        return table(records, part)

    monkeypatch.setattr(json_lines, "_table", noting)
    monkeypatch.setattr(json_lines, "_HEAD", 8)
    path = write(tmp_path / "a.jsonl", "".join(f'{{"x": [{at}]}}\n' for at in range(1000)))
    batches = json_lines.batches(Part(str(path), "jsonl", threads=4), DATA)
    assert column(batches, "x") == [[at] for at in range(1000)]
    assert threads == {threading.current_thread()}


def test_one_process_reads_a_parquet_file_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_PART_CELLS", 100)
    pd.DataFrame({"x": NUMBERS}).to_parquet(tmp_path / "a.parquet", row_group_size=100)
    source = LocalSource(Data(label="x", path=str(tmp_path / "a.parquet")), None)
    assert len(source.surveys[0].pieces) == 10
    assert {batch.part for batch in source.batches(["x"])} == {source.surveys[0].part}


def shares_a_disk_with_its_workers():
    files = [Part("a.csv", "csv")]
    with connect(Placement(), ignore) as cluster, parsed_once(cluster, files) as (part,):
        return part.shelf is not None


def test_a_run_within_a_task_keeps_nothing(client):
    assert not client.submit(shares_a_disk_with_its_workers, pure=False).result()


@pytest.fixture
def people(tmp_path):
    """A file of several batches, and its frame."""
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.normal(size=(100_000, 12)).round(6)).add_prefix("x")
    frame["note"] = pa.array(["a\nb", 'say "c"', "d,e"]).take(draw.integers(3, size=len(frame)))
    frame["ssn"], frame["y"] = "078-05-1120", frame["x0"] > 0
    pa_csv.write_csv(pa.table(frame), tmp_path / "a.csv")
    return str(tmp_path / "a.csv"), frame


def with_secret(folder):
    return [file for file in files_in(folder) if b"078-05-1120" in file.read_bytes()]


def is_surveyed(event):
    return event == Progress("Surveying train", 1, 1)


def test_a_dropped_column_is_kept_nowhere_for_a_users_cluster(train, people, store, temporary):
    found = []

    def look(event):
        if is_surveyed(event):
            found.append(with_secret(store) + with_secret(temporary))

    train(people[0], label="y", drop=["ssn"], rounds=1, progress=look)
    assert found
    assert not any(found)


@pytest.mark.thorough
def test_local_workers_share_a_private_copy_and_survive_a_kill(train, people, store, tmp_path):
    orchestrator.stop_cluster()
    others, copies = multiprocessing.active_children(), []

    def kill_a_worker(event):
        if is_surveyed(event) and not copies:
            assert with_secret(store) == []
            copies.extend(with_secret(tmp_path / "scratch"))
            assert {file.parent.stat().st_mode & 0o777 for file in copies} == {0o700}
            next(p for p in multiprocessing.active_children() if p not in others).kill()

    (tmp_path / "scratch").mkdir()
    options = {"label": "y", "drop": ["ssn"], "rounds": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kept, "scratch_folder", partial(scratch_folder, str(tmp_path / "scratch")))
        run = train(people[0], client=None, workers=3, progress=kill_a_worker, **options)
    orchestrator.stop_cluster()
    assert len(copies) > 1
    assert list((tmp_path / "scratch").iterdir()) == []
    same = train(people[1], **options)
    assert run.manifest.result.inputs.dataset == same.manifest.result.inputs.dataset


@pytest.mark.thorough
def test_local_workers_get_a_frames_used_columns_from_a_private_copy(
    train, people, temporary, monkeypatch
):
    frame, copies = people[1].astype({"note": "category"}), []
    monkeypatch.setattr(frames, "BATCH_CELLS", 2**19)
    monkeypatch.setattr(sources, "_WITH_ITS_TASK", 0)

    def look(event):
        if getattr(event, "stage", None) == "Encoding train":
            copies.extend(file for file in files_in(temporary) if file.name.startswith("0-"))
            assert with_secret(temporary) == []

    options = {"label": "y", "drop": ["ssn"], "rounds": 1}
    run = train(frame, client=None, progress=look, **options)
    assert len(set(copies)) == 4
    assert not any(file.exists() for file in copies)
    for same in (train(frame, **options), train(people[0], **options)):
        assert run.manifest.result.inputs.dataset == same.manifest.result.inputs.dataset
    frame.loc[80_000, "x3"] = np.inf
    with pytest.raises(InputError, match='the pandas frame, row 80001, column "x3"'):
        train(frame, client=None, **options)
    orchestrator.stop_cluster()
