from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator.errors import InputError
from orchestrator.tables.readers import parquet
from tests.tables.pipeline import Surveyed, encoded, write


def test_a_large_file_is_cut_into_pieces_that_know_their_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_PART_CELLS", 12)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 8)
    pq.write_table(pa.table({"x": range(20), "y": range(20)}), tmp_path / "a.pq", row_group_size=3)
    surveyed = Surveyed(tmp_path)
    assert [piece.first_row for piece in surveyed.surveys[0][0].pieces] == [0, 6, 12, 18]
    assert surveyed.values()["x"] == list(range(20))
    assert all(table["0"].to_pylist() == rows.tolist() for table, rows in surveyed.batches())


def test_the_year_9999_from_spark_does_not_wrap_around(tmp_path):
    table = pa.table({"until": [datetime(9999, 12, 31)], "y": [1]})
    pq.write_table(table, tmp_path / "a.pq", use_deprecated_int96_timestamps=True)
    assert encoded(tmp_path)["until"] == [(date(9999, 12, 31) - date(1970, 1, 1)).days]


def test_an_unnamed_pandas_index_is_not_a_feature(tmp_path):
    pd.DataFrame({"x": [1, 2, 3], "y": [0, 1, 0]}, index=[7, 3, 4]).to_parquet(tmp_path / "a.pq")
    assert list(encoded(tmp_path)) == ["x", "y"]


def test_a_nested_column_matters_only_if_it_is_used(tmp_path):
    pq.write_table(pa.table({"tags": [{"a": 1}], "a.b": [2], "y": [1]}), tmp_path / "a.pq")
    assert encoded(tmp_path, drop="tags") == {"a.b": [2], "y": [1]}
    with pytest.raises(InputError, match=r'a\.pq: column "tags" is of type struct'):
        encoded(tmp_path)


def test_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"x": ["needle"], "y": [1]})
    pq.write_table(table, path, compression="none", write_page_checksum=True)
    sound = path.read_bytes()
    for content in (b"", sound[:-20], sound.replace(b"needle", b"noodle", 1)):
        with pytest.raises(InputError, match=r"a\.parquet cannot be read as parquet"):
            encoded(write(path, content))
