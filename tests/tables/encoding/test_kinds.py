"""Text in typed tables is read as a CSV file's would be, unless it is meant as categories."""

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator import InputError
from orchestrator.events import ignore
from orchestrator.tables.encoding.roles import build_schema
from tests.tables.pipeline import Surveyed, encoded

AMOUNTS = [str(7 * n) for n in range(30)]


def kinds(source, objective=None, **options):
    table = Surveyed(source, **options)
    schema = build_schema(table.data, None, table.columns, ignore, objective)
    return {column.name: column.kind for column in schema.columns}


def mixed():
    at = np.arange(60)
    days = pd.date_range("2024-01-01", periods=60).strftime("%F")
    columns = {"n": at % 25, "few": at % 3, "flag": at % 2 == 0, "day": days, "word": "a"}
    return pd.DataFrame({**columns, "w": at % 4 + 1, "y": at % 25 * 2.5})


def test_a_table_of_text_throughout_has_the_dataset_id_of_its_csv(tmp_path, train):
    mixed().to_csv(tmp_path / "rows.csv", index=False)
    text = mixed().astype(str)
    text.to_parquet(tmp_path / "rows.pq")
    sources = [tmp_path / "rows.csv", tmp_path / "rows.pq", dask.dataframe.from_pandas(text, 2)]
    runs = [train(source, "y", weight="w", rounds=1) for source in sources]
    assert len({run.manifest.result.inputs.dataset.id for run in runs}) == 1
    assert len({run.digest for run in runs}) == 1


def test_a_stray_word_in_a_dask_frame_is_named_by_its_row(train):
    frame = pd.DataFrame({"x": [*AMOUNTS, "n.a."], "y": range(31)})
    with pytest.raises(InputError, match='the Dask frame, row 31, column "x"'):
        train(dask.dataframe.from_pandas(frame, 3), "y", rounds=1)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (AMOUNTS, "number"),
        (["1.5", "nan"], "number"),
        ([str(year) for year in range(1990, 2020)], "number"),
        (["2024-01-31"], "time"),
        ([f"{n:03d}" for n in range(200)], "category"),
        ([str(n) for n in range(94100, 94200)], "category"),
        ([str(n) for n in range(30000, 90000, 500)], "number"),
        (["1.2.10", "1.13.11"], "category"),
        (["1", "1,2", "1,2,3"], "category"),
        (["1.2.2010", "13.2.2010"], "time"),
        (["1", "2", "3"], "category"),
        (["0", "1", "2", "3+"], "category"),
        (["true", "false"], "category"),
        (["2.1", "2.2", "2.10"], "category"),
        (["0", "10%", "20%"], "category"),
        (["NA"], "category"),
        (["10.0.0.1", "192.168.1.1", "1.2.3"], "category"),
        (["12-34-56", "40-47-84"], "category"),
        (AMOUNTS * 3 + [f"V{n}" for n in range(40)], "category"),
        (pa.array(AMOUNTS).dictionary_encode(), "category"),
        (pa.array([b"\xff", b"1"]), "category"),
    ],
)
def test_the_kind_of_text_beside_true_numbers(cells, kind):
    assert kinds(pa.table({"x": cells, "y": range(len(cells))}))["x"] == kind


def test_a_table_of_words_and_codes_alone_keeps_its_categories():
    columns = {"doors": ["2", "3", "5more"], "zip": ["94107"] * 3, "y": ["0", "1", "1"]}
    assert set(kinds(pa.table(columns)).values()) == {"category"}


def test_numbers_of_one_length_are_amounts_under_the_name_of_one():
    cells = [str(n) for n in range(31001, 32000, 37)]
    found = kinds(pa.table({"Salary": cells, "cost_code": cells, "y": range(len(cells))}))
    assert (found["Salary"], found["cost_code"]) == ("number", "category")


def test_ids_and_kept_columns_stay_text():
    table = pa.table({"x": range(30), "i": AMOUNTS, "k": AMOUNTS, "y": range(30)})
    assert kinds(table, id="i", keep="k") == {
        "x": "number",
        "y": "number",
        "i": "category",
        "k": "category",
    }
    assert Surveyed(table).columns.type("k").holds == "number"


def test_a_stray_word_is_found_in_any_row_and_file(tmp_path):
    pq.write_table(pa.table({"x": AMOUNTS, "y": range(30)}), tmp_path / "a.pq")
    pq.write_table(pa.table({"x": [*AMOUNTS * 50, " n.a."], "y": range(1501)}), tmp_path / "b.pq")
    with pytest.raises(InputError, match=r'b\.pq, row 1501, column "x": "n\.a\." is not a number'):
        encoded(tmp_path)
    assert encoded(tmp_path, missing="n.a.")["x"][-2:] == [203, None]
    assert kinds(tmp_path, categorical="x")["x"] == "category"


@pytest.mark.parametrize(
    ("labels", "objective", "kind"),
    [
        (["1.5", "2.5"], None, "number"),
        (AMOUNTS, None, "number"),
        (["0", "1"], None, "category"),
        (["01", "02", "03"], None, "category"),
        (["1", "2", "3"], "reg:squarederror", "number"),
        (["1", "2", "3"], "multi:softprob", "category"),
        (AMOUNTS, "multi:softprob", "category"),
        (["0.2", "0.5", "1"], "binary:logistic", "number"),
    ],
)
def test_a_text_label_holds_classes_or_amounts(labels, objective, kind):
    assert kinds(pa.table({"x": range(len(labels)), "y": labels}), objective)["y"] == kind


def test_a_text_label_that_may_hold_either_needs_an_objective():
    with pytest.raises(InputError, match=r"Set params\.objective"):
        kinds(pa.table({"x": [1, 2, 3], "y": ["1", "2", "3"]}))


def test_an_event_flag_is_no_survival_time():
    table = pa.table({"x": [1], "event": [True], "time": [3.5]})
    with pytest.raises(InputError, match='"event" is true or false, so it is no survival time'):
        kinds(table, "survival:aft", label=["event", "time"])
