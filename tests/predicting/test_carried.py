import csv
from datetime import UTC, date, datetime
from decimal import Decimal

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator import InputError
from orchestrator.tables.readers import kept
from tests.generated import FEATURES, table

ROWS = table(4)[FEATURES]
TEXT = {
    "zip": ["02134", "00501", "", "10001"],
    "large": ["18446744073709551617", "9007199254740993", "", "1"],
    "day": ["03/04/2024", "2024-03-04", "", "31JAN2023"],
    "padded": [" A1", "A1  ", " ", "A1"],
    "amount": ["1.50", "-1e-05", "-1.234,50", "NA"],
}
TYPED = pa.table(
    {
        "zip": ["02134", "", None, "e\u0301 "],
        "large": pa.array([2**64 - 1, 2**53 + 1, None, 1], pa.uint64()),
        "small": pa.array([1, 2, None, 4], pa.int16()),
        "day": [date(9999, 12, 31), date(2024, 3, 4), None, date(1, 1, 1)],
        "at": [datetime(2024, 3, 4, 5, 6, 7, 8, UTC)] * 4,
        "price": [Decimal("1.50"), Decimal("12345678901234567.89"), None, Decimal("0.00")],
        "items": [[2**60 + 1, None], [], None, [1]],
    }
)


def beside(columns):
    rows = pa.Table.from_pandas(ROWS, preserve_index=False)
    return pa.table([*rows.columns, *columns.columns], FEATURES + columns.column_names)


def cells(file):
    with open(file, newline="") as text:
        return {name: values for name, *values in zip(*csv.reader(text), strict=True)}


def test_a_text_files_cells_keep_their_spelling(scorer, tmp_path):
    ROWS.assign(**TEXT).to_csv(source := tmp_path / "in.csv", index=False)
    scorer.predict_to(source, tmp_path / "out.csv", carry=True, missing=["NA"])
    written, read = cells(tmp_path / "out.csv"), cells(source)
    assert list(written) == [*read, "prediction", "probability_0", "probability_1"]
    assert {name: written[name] for name in read} == read
    assert scorer.predict(source, carry="zip")["zip"].fillna("").tolist() == TEXT["zip"]


@pytest.mark.parametrize("stray", ["", '5" nail'])
def test_padding_is_carried_but_changes_no_score(stray, scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(kept, "_LEAST_BYTES", 0)
    rows = ROWS.assign(query=7, note=stray)
    clean = rows.to_csv(index=False).replace('"5"" nail"', stray)
    (source := tmp_path / "in.csv").write_text(clean.replace(",", ", "))
    expected = scorer.predict(rows).assign(tree=" " + rows["tree"].astype(object).fillna(""))
    scorer.predict_to(source, tmp_path / "out", carry="tree")
    lazy = scorer.predict(source, carry="tree", lazy=True).compute(scheduler="sync")
    for found in (scorer.predict(source, carry=True), pd.read_parquet(tmp_path / "out"), lazy):
        assert found[list(expected)].to_dict("list") == expected.to_dict("list")


def test_typed_columns_keep_their_types(scorer, tmp_path):
    pq.write_table(beside(TYPED), source := tmp_path / "in.parquet", row_group_size=2)
    names = TYPED.column_names
    for out in ("out.parquet", "out"):
        scorer.predict_to(source, tmp_path / out, carry=names)
        assert (
            pq.read_table(tmp_path / out).select(names).equals(pq.read_table(source, columns=names))
        )
    lazy = scorer.predict(source, carry=names, lazy=True).compute(scheduler="sync")
    assert pa.table({name: lazy[name] for name in names}).to_pydict() == TYPED.to_pydict()
    here = scorer.predict(source, carry=names)
    assert here.loc[0, names].tolist() == list(TYPED.to_pylist()[0].values())


def test_a_frame_gets_its_own_columns_back(scorer):
    rows = ROWS.assign(query=7, band=pd.cut([1, 2, 3, 4], 2), count=pd.array([1, None, 3, 4]))
    names = ["band", "x", "count", "query"]
    predicted = scorer.predict(rows[::-1], carry=names)
    assert list(predicted)[:5] == ["query", "band", "x", "count", "prediction"]
    assert predicted[names].equals(rows[::-1][names])
    assert predicted.drop(columns=names[:3]).equals(scorer.predict(rows[::-1]))
    lazy = scorer.predict(dd.from_pandas(rows, npartitions=2), carry=names)
    assert lazy.compute(scheduler="sync")[names].equals(rows[names])


@pytest.mark.parametrize(
    ("second", "expected"), [(pa.array([2], pa.int8()), 2**60 + 1), ([0.5], str(2**60 + 1))]
)
def test_files_of_different_types_round_nothing(second, expected, scorer, tmp_path):
    for name, values in (("a", [2**60 + 1]), ("b", second)):
        rows = beside(TYPED.select([]))[:1].append_column("n", pa.array(values))
        pq.write_table(rows, tmp_path / f"{name}.parquet")
    assert scorer.predict(tmp_path, carry="n")["n"][0] == expected


def test_no_kind_of_text_becomes_a_formula(scorer, tmp_path):
    words = pa.array(["=1+1", "-2+3", "@x", "-5"])
    forms = [words.dictionary_encode(), words.cast(pa.binary()), words.cast(pa.string_view())]
    rows = beside(pa.table(forms, ["=coded", "bytes", "view"]))
    scorer.predict_to(rows, tmp_path / "out.csv", carry=rows.column_names[-3:])
    written = cells(tmp_path / "out.csv")
    for name in ("'=coded", "bytes", "view"):
        assert written[name] == ["'=1+1", "'-2+3", "'@x", "-5"]


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        ("zap", r'no column "zap" \(to carry\)'),
        ("prediction", 'carried column "prediction" has the name of an output'),
        ("items", "which CSV cannot"),
        (3, "not the names of columns"),
    ],
)
def test_what_cannot_be_carried_is_refused(carry, message, scorer, tmp_path):
    rows = ROWS.assign(prediction=1, items=[[1]] * 4)
    with pytest.raises(InputError, match=message):
        scorer.predict_to(rows, tmp_path / "out.csv", carry=carry)
    assert not list(tmp_path.iterdir())
