import gzip
import json

import pandas as pd
import pyarrow as pa
import pytest

from orchestrator.errors import InputError
from orchestrator.tables.readers import json_lines
from tests.tables.pipeline import encoded, write

TABLE = pa.table(
    {
        "id": pa.array([2**64 - 1, None, 2**53 + 1, 7], pa.uint64()),
        "x": [None, 1, 2, 0.1],
        "zip": ["02134", "K1A", None, "10001"],
        "on": [True, None, False, True],
        "emb": [[1, 2], [3, 4.5], None, [5, 6]],
        "y": [1, 0, 1, 0],
    }
)
ROLES = {"id": ["id"], "categorical": ["zip"]}


def lines(table):
    rows = ({k: v for k, v in row.items() if v is not None} for row in table.to_pylist())
    return "".join(json.dumps(row).replace(".0,", ",") + "\n" for row in rows)


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson.gz", "part-0.json"])
def test_the_rows_are_the_frames_although_lines_lack_keys(tmp_path, name):
    content = (lines(TABLE) + "\n").encode()
    path = write(tmp_path / name, gzip.compress(content) if name.endswith("gz") else content)
    found = encoded(path, **ROLES)
    assert list(found.items()) == list(encoded(TABLE, **ROLES).items())
    assert found["id"] == [str(2**64 - 1), None, str(2**53 + 1), "7"]


def test_types_and_keys_come_from_all_batches_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "BATCH_CELLS", 1)
    write(tmp_path / "a.jsonl", lines(TABLE[:2]))
    write(tmp_path / "b.jsonl", lines(TABLE[2:3]))
    write(tmp_path / "c.jsonl", lines(TABLE[3:]))
    assert encoded(tmp_path, **ROLES) == encoded(TABLE, **ROLES)


def test_a_word_for_missing_may_stand_among_numbers(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"x": 1.5, "y": 0}\n{"x": "n/a", "y": 1}\n')
    assert encoded(path)["x"] == [1.5, None]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": 1, "y"', "line 51: it is not JSON"),
        ("[1, 2]", "line 51: it should be an object"),
        ('{"x": "n.a.", "y": 1}', 'row 51, column "x": "n.a." is not a number'),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        encoded(
            write(tmp_path / "a.jsonl", lines(pa.table({"x": range(50), "y": range(50)})) + line)
        )


@pytest.mark.parametrize("options", [{}, {"orient": "records"}, {"indent": 2}])
@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_a_json_document_is_named(tmp_path, options, name):
    pd.DataFrame({"x": [1, 2], "y": [0, 1]}).to_json(tmp_path / name, **options)
    with pytest.raises(InputError, match=r"is a JSON file.*pandas\.read_json"):
        encoded(tmp_path / name)


@pytest.mark.parametrize(
    ("cells", "read"),
    [
        (["1", '"n/a"', '""', "2"], [1, None, None, 2]),
        (['"a\\ud83d"', '"b"'], ["a\ufffd", "b"]),
    ],
)
def test_odd_cells_are_read(tmp_path, cells, read):
    lines = "".join(f'{{"x": {cell}, "y": 1}}\n' for cell in cells)
    assert encoded(write(tmp_path / "a.jsonl", lines))["x"] == read


@pytest.mark.parametrize("cells", [("true", "2.5"), ("2.5", "true")])
def test_a_boolean_among_numbers_is_refused_in_any_order(tmp_path, cells):
    lines = "".join(f'{{"x": {cell}, "y": 1}}\n' for cell in cells)
    with pytest.raises(InputError, match='"true" is not a number'):
        encoded(write(tmp_path / "a.jsonl", lines))
