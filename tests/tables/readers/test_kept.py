"""Large text files are parsed once, and small ones are joined."""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from orchestrator.errors import DamagedError, InputError
from orchestrator.events import Progress
from orchestrator.records.workflow import Data
from orchestrator.tables.local import LocalSource
from orchestrator.tables.readers import json_lines, kept, parts, plain_csv
from orchestrator.tables.readers.formats import read, read_each
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Part, Shelf
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.survey import survey, survey_each
from tests.tables.pipeline import write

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


def test_on_a_full_disk_the_file_is_parsed_again(tmp_path, temporary):
    def create(name):
        if len(list(temporary.iterdir())) == 2:
            raise OSError(28, "No space left on device")
        return open(temporary / name, "wb")

    part = Part(str(write(tmp_path / "a.csv", TEXT)), "csv", shelf=Shelf(str(temporary), create))
    (piece,) = survey(part, None, DATA).pieces
    assert list(temporary.iterdir()) == []
    assert column(read(piece, None, DATA, ["x"]), "x") == NUMBERS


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


@pytest.mark.thorough
def test_workers_share_one_file_and_store_the_frames_dataset(train, events, store, tmp_path):
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.normal(size=(150_000, 15)).round(6)).add_prefix("x")
    frame["note"] = pa.array(["a\nb", 'say "c"', "d,e"]).take(draw.integers(3, size=len(frame)))
    frame["y"] = frame["x0"] > 0
    frame.to_csv(tmp_path / "a.csv", index=False)
    run = train(str(tmp_path / "a.csv"), label="y", rounds=1, workers=3)
    tasks = [e.total for e in events if isinstance(e, Progress) and e.stage == "Encoding train"]
    assert tasks[-1] >= 3
    assert [file for file in (store / "tmp").rglob("*") if file.is_file()] == []
    same = train(frame, label="y", rounds=1)
    assert run.manifest.result.inputs.dataset == same.manifest.result.inputs.dataset
