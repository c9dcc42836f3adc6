import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import orchestrator
from orchestrator.errors import InputError
from orchestrator.records.workflow import Data, Source
from orchestrator.tables.readers import plain_csv
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.surveying.survey import survey
from tests.tables.pipeline import encoded, write


def sales(rows=60):
    rng = np.random.default_rng(0)
    shops, counts = rng.choice(["a", "b", "c"], rows), rng.integers(1, 90, rows)
    return pd.DataFrame({"shop": shops, "x": rng.normal(size=rows) * 900, "y": counts})


def with_total(frame, label="Total", **others):
    total = {"shop": label, "x": frame.x.sum(), "y": frame.y.sum(), **others}
    return pd.DataFrame([*frame.to_dict("records"), total])


@pytest.mark.parametrize("label", ["Total", "Yhteensä", None])
@pytest.mark.parametrize("role", [{}, {"id": ["shop"]}, {"drop": ["shop"]}])
def test_the_footer_option_mends_a_total_of_any_label_and_role(tmp_path, label, role):
    path = tmp_path / "a.csv"
    with_total(sales(), label).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"row 61 is a row of totals.*data\.skip_footer"):
        encoded(path, **role)
    assert encoded(path, skip_footer=1, **role) == encoded(sales(), **role)
    assert len(encoded(path, skip_footer=0, **role)["y"]) == 61


TOTALS = {
    "few rows": with_total(sales(3)),
    "at the top": with_total(sales(), "All")[::-1],
    "sorted in": with_total(sales(), "ab").sort_values("shop"),
    "subtotals": pd.concat(with_total(g, f"{s} Total") for s, g in sales().groupby("shop")),
    "above the means": with_total(with_total(sales(), "All"), "Mean", x=0.5, y=40),
    "beside a mean": with_total(sales().assign(rate=np.linspace(0, 1, 60)), "All", rate=0.5),
    "one sum": with_total(sales(), None, x=None),
    "only numbers": with_total(sales()).drop(columns="shop"),
}


@pytest.mark.parametrize("frame", TOTALS.values(), ids=TOTALS)
def test_totals_are_found_wherever_they_are_and_however_saved(tmp_path, frame):
    frame.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",", float_format="%.2f")
    frame.to_parquet(tmp_path / "a.parquet", index=False)
    for source in (frame, tmp_path / "a.csv", tmp_path / "a.parquet"):
        with pytest.raises(InputError, match="is a row of totals"):
            encoded(source)


def test_sums_span_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(plain_csv, "BATCH_CELLS", 2**14)
    with_total(sales(5000), "All").to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="row 5001 is a row of totals"):
        encoded(tmp_path / "a.csv")


def test_a_filter_that_leaves_the_total_out_is_enough():
    frame = with_total(sales())
    assert orchestrator.show(frame, "y", filter=[("shop", "!=", "Total")]).rows == 60
    with pytest.raises(InputError, match="row 61 is a row of totals"):
        orchestrator.show(frame, "y", filter=[("shop", "!=", "a")])


def test_a_footer_is_cut_only_from_the_tables_that_have_one(train, tmp_path):
    frame = sales(120)
    tables = {"a": with_total(frame[:60]), "b": with_total(frame[60:90]), "c": frame[90:]}
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    scored = {"validation": tmp_path / "b.csv", "holdouts": {"c": tmp_path / "c.csv"}}
    run = train(tmp_path / "a.csv", "y", skip_footer=1, rounds=1, **scored)
    assert run.rows()["set"].value_counts().to_dict() == {"train": 60, "validation": 30, "c": 30}
    assert [len(run.predict(tmp_path / f"{name}.csv")) for name in "bc"] == [30, 30]
    with pytest.raises(InputError, match="this table's own skip_footer"):
        train(tmp_path / "c.csv", "y", validation=tmp_path / "b.csv")


@pytest.mark.parametrize("label", ["Total", None])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("names", ["abc", "cba"])
def test_the_total_of_several_files_is_found_in_any_of_them(tmp_path, label, kind, names):
    frame = with_total(sales(599), label)
    for at, name in enumerate(names):
        getattr(frame[200 * at :][:200], f"to_{kind}")(tmp_path / f"{name}.{kind}", index=False)
    with pytest.raises(InputError, match=rf"{names[2]}\.{kind}, row 200 is a row of totals"):
        encoded(tmp_path)
    assert len(encoded(tmp_path, skip_footer=0)["y"]) == 600


def test_so_is_that_of_a_dask_frames_partitions(train):
    with pytest.raises(InputError, match="row 61 is a row of totals"):
        train(dask.dataframe.from_pandas(with_total(sales()), 4), "y", rounds=1)


def test_files_with_equal_sums_hold_no_total(tmp_path):
    for name in "ab":
        sales().to_csv(tmp_path / f"{name}.csv", index=False)
    assert len(encoded(tmp_path)["y"]) == 120


@pytest.mark.parametrize("footer", ["Total,3,4", "Mean,3,4", ",3,4", "a,90000,2700", "60 rows"])
def test_a_footer_is_cut_only_from_the_files_that_have_one(tmp_path, footer):
    write(tmp_path / "a.csv", sales(120)[:60].to_csv(index=False) + footer)
    write(tmp_path / "b.csv", sales(120)[60:].to_csv(index=False))
    assert encoded(tmp_path, skip_footer=1) == encoded(sales(120))


def rows_of(columns, reading=None):
    table = pa.table({str(at): column for at, column in enumerate(columns)})
    return survey(Part("the table", "memory"), table, reading or Data(label="0")).rows


def test_neither_a_replay_nor_a_prediction_is_refused():
    columns = [column for _, column in with_total(sales()).items()]
    assert rows_of(columns, Source().used_for(predicting=True)) == 61
    assert rows_of(columns, Source().in_place_of(Data(label="0"), released=True)) == 61


def test_rows_that_add_up_by_chance_are_rows():
    rng, steps = np.random.default_rng(0), np.arange(50.0)
    tables = [np.zeros((3, 9)), np.ones((3, 9)), [steps, steps], [2**steps, 2**steps * 3]]
    tables += [np.outer([1, 0.3048, 1e5], [1, 2, 3, 6]), np.eye(9), [[1, 1, 2], [2, 3, 5]]]
    tables += [[np.r_[rng.random(1998), 1e9, 1e9]] * 2, [np.r_[1e9, steps, 1e9]] * 2]
    for rows in (4, 5, 8, 30, 400) * 20:
        tables += [rng.integers(0, 4, (3, rows)), rng.poisson(0.4, (8, rows)) / 7]
        tables += [rng.standard_cauchy((3, rows)), rng.integers(-9, 10, (2, rows))]
    assert [rows_of(table) for table in tables] == [len(table[0]) for table in tables]
