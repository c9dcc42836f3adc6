"""One table, saved in every way, is read to the same values."""

import os
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from orchestrator.errors import InputError
from orchestrator.records.schema import MAX_COLUMNS
from orchestrator.tables.readers.parts import MAX_LINE
from tests.tables.pipeline import Surveyed, encoded, write

TABLE = pa.table(
    {
        "y": [1.0, 2.0, 3.0],
        "price": pa.array([Decimal("1.10"), None, Decimal("-3.25")]),
        "half": pa.array(np.array([0.5, 1.5, np.nan], np.float16)),
        "day": [date(1970, 1, 2), None, date(2024, 2, 29)],
        "at": [datetime(1970, 1, 1, 6, tzinfo=UTC), None, datetime(1969, 12, 31, 12, tzinfo=UTC)],
        "tree": pa.array(["a/b c", None, "birch"]).dictionary_encode(),
        "year": [2013, 2014, None],
    }
)
VALUES = {
    "y": [1, 2, 3],
    "price": [np.float32(1.1), None, -3.25],
    "half": [0.5, 1.5, None],
    "day": [1, None, 19_782],
    "at": [0.25, None, -0.5],
    "tree": ["a/b c", None, "birch"],
    "year": [2013, 2014, None],
}


def by_label(values):
    order = np.argsort(values["y"])
    return {name: [column[at] for at in order] for name, column in values.items()}


def test_arrow_files_streams_and_polars(tmp_path):
    pyarrow.feather.write_feather(TABLE, tmp_path / "a.feather", chunksize=1)
    with pa.ipc.new_stream(tmp_path / "b.arrow", TABLE.schema) as writer:
        writer.write_table(TABLE)
    for source in (tmp_path / "a.feather", tmp_path / "b.arrow", pl.from_arrow(TABLE)):
        assert encoded(source) == VALUES
    with pytest.raises(InputError, match="cannot be read as arrow"):
        encoded(write(tmp_path / "c.arrow", (tmp_path / "a.feather").read_bytes()[:-30]))


def test_hive_folders_are_columns(tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "x=outer" / "set", partition_cols=["tree", "year"])
    assert by_label(encoded(tmp_path / "x=outer/set")) == VALUES
    assert by_label(encoded(tmp_path / "x=outer/set/*/*/*.parquet")) == VALUES
    assert encoded(tmp_path / "x=outer/set", filter=[("year", ">", 2013)])["y"] == [2]


def test_times_do_not_depend_on_the_machines_zone(tmp_path):
    file = write(tmp_path / "a.csv", "y,at,in\n1,1970-01-01 06:00:00,1970-01-01T08:00:00+02:00\n")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(os.environ, "TZ", "Asia/Tokyo")
            time.tzset()
            assert encoded(file) == {"at": [0.25], "in": [0.25], "y": [1]}
    finally:
        time.tzset()


def test_files_that_disagree_in_every_way(tmp_path):
    parts = [
        {"y": [1, 2], "n": [1, 2], "tree": pd.Categorical(["ash", "birch"])},
        {"tree": pd.Categorical(["birch", "cedar"]), "n": [0.5, 1.5], "y": [3, 4]},
        {"n": [None], "y": [5], "tree": ["ash"]},
        {"y": [], "other": []},
    ]
    for number, part in enumerate(parts):
        pd.DataFrame(part).to_parquet(tmp_path / f"{number}.parquet")
    assert encoded(tmp_path) == {
        "y": [1, 2, 3, 4, 5],
        "n": [1, 2, 0.5, 1.5, None],
        "tree": ["ash", "birch", "birch", "cedar", "ash"],
    }


def test_both_unicode_spellings_are_one_category(tmp_path):
    file = write(tmp_path / "a.csv", "y,city\n1,Zu\u0308rich\n2,Z\u00fcrich\n3,Oslo\n")
    assert encoded(file, filter=[("city", "==", "Zu\u0308rich")])["city"] == ["Z\u00fcrich"] * 2


@pytest.mark.parametrize("day", ["31 Jan 24", "1-Feb-24", '"Mar. 5, 2024"'])
def test_dates_with_month_names_are_not_taken_for_categories(day, tmp_path):
    found = encoded(write(tmp_path / "a.csv", f"y,day,month\n1,{day},May\n"))
    assert found["day"] == [(pd.Timestamp(day.strip('"')) - pd.Timestamp(0)).days]
    assert found["month"] == ["May"]


def test_input_past_a_limit_is_refused(tmp_path):
    wide = write(tmp_path / "wide.csv", ",".join(f"c{n}" for n in range(MAX_COLUMNS + 1)) + "\n")
    with pytest.raises(InputError, match="50,001 columns, and the limit is 50,000"):
        Surveyed(wide)
    with pytest.raises(InputError, match="line 2: the line is longer than 2,000,000"):
        Surveyed(write(tmp_path / "long.csv", "y,x\n1," + "a" * MAX_LINE))


def true_values(column):
    """By way of Python's own numbers, dates and text."""

    def plain(value):
        if isinstance(value, datetime):
            return np.float32(
                (value.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds() / 86_400
            )
        if isinstance(value, bytes):
            value = value.decode()
        if isinstance(value, str):
            return value or None
        return None if value is None or value != value else np.float32(float(value))

    return [plain(value) for value in column.to_pylist()]


def test_each_parquet_testing_column_is_read_truly_or_refused_by_name(real_data):
    refused, files = set(), sorted((real_data / "parquet-testing").glob("*.parquet"))
    assert len(files) == 31
    for file in files:
        table = pq.ParquetFile(file, coerce_int96_timestamp_unit="us").read()
        if file.stem == "alltypes_tiny_pages":  # its text of dates is read as dates
            days = pd.to_datetime(table["date_string_col"].to_pandas(), format="%m/%d/%y")
            table = table.drop_columns("date_string_col").append_column("date_string_col", [days])
        surveyed = Surveyed(file)
        for name in table.column_names:
            surveyed.data = surveyed.data.model_copy(update={"label": (), "features": [name]})
            try:
                values = surveyed.values()[name]
            except InputError as error:
                assert f'"{name}"' in str(error)  # noqa: PT017
                refused.add((file.stem, name))
            else:
                assert values == true_values(table[name]), (file.name, name)
    assert refused == {
        ("int96_from_spark", "a"),  # it has a time in the year 290000
        ("byte_stream_split_extended.gzip", "flba5_plain"),
        ("byte_stream_split_extended.gzip", "flba5_byte_stream_split"),
    }
