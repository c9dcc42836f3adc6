"""A saved row index is no feature, in any source, unless it is chosen."""

import sqlite3
from contextlib import closing

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

import orchestrator
from orchestrator import InputError
from tests.clusters import notices
from tests.generated import write

random = np.random.default_rng(0)
ROWS = 600
FRAME = pd.DataFrame({"x": random.normal(size=ROWS), "y": np.repeat([0, 1], ROWS // 2)})
SAMPLE = FRAME.sample(400, random_state=0)


def features(data, label="y", **options):
    events = []
    shown = orchestrator.show(data, label, progress=events.append, **options)
    assert not notices(events)
    return [column.name for column in shown.columns if column.role == "feature"]


def led_by(name, values):
    return pd.DataFrame({name: values}).join(FRAME[: len(values)].reset_index(drop=True))


SAVED = {
    **dict.fromkeys(("Unnamed: 0", "Unnamed: 0.1", "index", "level_0", "_c0"), np.arange(ROWS)),
    **dict.fromkeys(("X", "...1", "V1", "rownames"), np.arange(ROWS) + 1),
    "row.names": (np.arange(ROWS) + 1).astype(str),
    "__index_level_0__": [f"row {n}" for n in range(ROWS)],
}


@pytest.mark.parametrize("name", SAVED)
def test_each_librarys_name_for_it(name):
    table = led_by(name, SAVED[name])
    assert features(table) == features(table[:8]) == features(table[200:]) == ["x"]
    assert features(table, features=[name, "x"]) == [name, "x"]


@pytest.mark.parametrize(
    "index", [pd.date_range("2020", periods=ROWS), FRAME.index.map("r{}".format), FRAME.index - 5]
)
def test_dates_and_words_that_pandas_saved_and_read_again(index, tmp_path):
    FRAME.set_axis(index).to_csv(tmp_path / "rows.csv")
    assert features(tmp_path / "rows.csv") == features(pd.read_csv(tmp_path / "rows.csv")) == ["x"]


@pytest.mark.parametrize("name", ["Unnamed: 0", "index"])
def test_of_a_sample_and_of_stacked_tables(name):
    assert features(led_by(name, random.choice(10**7, 50, replace=False))) == ["x"]
    assert features(led_by(name, np.r_[:300, :200, :100])) == ["x"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", random.normal(size=ROWS)),
        ("Unnamed: 0", np.arange(ROWS) % 7),
        ("Unnamed: 0", ["low", "high"] * 20),
        ("Unnamed: 0", pd.Categorical(["low", "high"] * 20)),
        ("index", pd.date_range("2020-01-01", periods=ROWS)),
        ("X", np.arange(1900, 2024)),
        ("V1", np.arange(1900, 2024)),
        ("index", random.integers(0, 300, ROWS)),
        ("index", random.choice(np.arange(10_000, 90_000), 100, replace=False)),
        ("index", ["low", "high"] * 20),
        ("X", random.integers(0, 1000, ROWS)),
        ("X", np.arange(ROWS) / 2),
        ("_c0", random.integers(17, 90, ROWS)),
        ("_c0", [True, False]),
    ],
)
def test_a_measurement_with_such_a_name_stays(name, values):
    assert features(led_by(name, values)) == [name, "x"]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_all_files_decide_together(format, tmp_path):
    table = SAMPLE.reset_index()
    assert features(write(table, tmp_path / "index", 3, format)) == ["x"]
    table["index"] = table["index"].mask(table.index == 399, -5)
    assert features(write(table, tmp_path / "not", 3, format)) == ["index", "x"]


@pytest.mark.parametrize("name", [None, "customer"])
def test_what_pandas_calls_the_index(name, tmp_path):
    table = pa.Table.from_pandas(SAMPLE.rename_axis(name))
    pyarrow.feather.write_feather(table, tmp_path / "rows.feather")
    SAMPLE.rename_axis(name).to_parquet(tmp_path / "rows.parquet")
    chosen = [name or "__index_level_0__"]
    for source in (table, tmp_path / "rows.feather", tmp_path / "rows.parquet"):
        assert features(source) == ["x"]
        assert features(source, features=chosen) == chosen


def test_in_a_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        SAMPLE.to_sql("rows", database)
    assert features(tmp_path / "rows.db", query="select * from rows") == ["x"]


@pytest.mark.extras
def test_in_a_delta_table(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    table = pa.Table.from_pandas(SAMPLE.assign(index=SAMPLE.index))
    deltalake.write_deltalake(tmp_path / "lake", table)
    assert features(tmp_path / "lake") == ["x"]


def test_features_apart_from_the_labels_are_all_meant():
    table = SAMPLE.reset_index()
    assert features(table[["index", "x"]], table["y"]) == ["index", "x"]
    with pytest.raises(InputError, match=r'"index" is a saved row index.* features='):
        features(table[["index", "y"]])


@pytest.mark.thorough
def test_the_run_is_that_of_the_table_without_it(train, replay, tmp_path):
    plain = train(FRAME, "y", rounds=2)
    FRAME.reset_index(names="Unnamed: 0").to_csv(tmp_path / "rows.csv", index=False)
    for source in (tmp_path / "rows.csv", dd.from_pandas(FRAME, 3).reset_index()):
        assert train(source, "y", rounds=2).digest == plain.digest
    chosen = train(tmp_path / "rows.csv", "y", features=["Unnamed: 0", "x"], rounds=2)
    assert replay(chosen, tmp_path / "rows.csv").identical
    assert chosen.predict(tmp_path / "rows.csv")["prediction"].round().eq(FRAME["y"]).all()
