from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.records.workflow import Reading
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.values import cells
from tests.tables.pipeline import Surveyed, encoded, write


def bits(source, **options):
    surveyed = Surveyed(source, **options)
    table = pa.concat_tables(table for table, _ in surveyed.batches())
    return surveyed.schema(), [
        column.to_numpy().tobytes() if column.type == pa.float32() else column.to_pylist()
        for column in table.columns
    ]


@pytest.mark.exactness
def test_every_form_of_a_table_is_encoded_alike(tmp_path):
    frame = pd.DataFrame(
        {
            "real": [0.1, -0.0, np.nan, 1e-50],
            "whole": [1, 2**40 + 1, -3, 0],
            "flag": [True, False, True, False],
            "time": pd.to_datetime(["2013-01-01 05:30", None, "1960-01-01 00:00", None]),
            "town": ["Köln", None, "NA", "a,b"],
            "store": [3, np.nan, 12, 3],
            "user": [2**53 + 1, 2**53, 7, -1],
            "day": pd.to_datetime(["2013-01-01", "2013-01-02", None, "2013-01-02"]),
            "y": ["no", "yes", "no", "no"],
        }
    )
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "mixed").mkdir()
    frame[:2].to_csv(tmp_path / "mixed/a.csv.gz", sep=";", index=False)
    frame[2:].iloc[:, ::-1].to_parquet(tmp_path / "mixed/b.parquet")
    narrow = frame.astype({"real": "float32", "town": "category", "store": "Int8"})
    options = {"categorical": "store", "id": "user", "keep": "day"}
    wanted = bits(frame, **options)
    for form in (pa.table(frame), narrow, *tmp_path.iterdir()):
        assert bits(form, **options) == wanted, form


@given(st.lists(st.floats(-3e38, 3e38) | st.integers(-(2**64), 2**64), min_size=1))
def test_a_number_in_text_is_the_same_whatever_shares_its_batch(numbers):
    text = pa.array(map(repr, numbers), pa.large_string())
    found = cells.as_float32(cells.parse(text, "number", Reading()))
    assert found.tolist() == [np.float32(float(number)) for number in numbers]


def test_there_is_one_nan_and_one_zero():
    odd = np.array([0xFFC00001, 0x7F800001, 0x80000000], np.uint32).view(np.float32)
    assert cells.as_float32(pa.array(odd)).view(np.uint32).tolist() == [0x7FC00000, 0x7FC00000, 0]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("1,1,", {}, 'column "y": the label is missing. Mend it, or leave such rows out with'),
        ("1,1,NaN", {}, 'column "y": the label is missing'),
        ("1,-0.3,1", {"weight": "w"}, 'column "w": the weight -0.3 is negative.'),
        ("1,,1", {"weight": "w"}, 'column "w": the weight is missing'),
        ("1,heavy,1", {"weight": "w"}, 'column "w": "heavy" is not a number.'),
        ("1,0,1", {"exposure": "w"}, 'column "w": the exposure 0 is not above 0.'),
        ("1,,1", {"group": "w"}, 'column "w": the group is missing'),
        ("-inf,1,1", {}, 'column "x": -inf is not finite. Mend it, or list it under data.missing'),
        ("1e39,1,1", {}, 'column "x": 1e+39 is too large for a 32-bit float.'),
        ("1,5,4", {"label": ["w", "y"]}, 'column "y": the upper bound 4 is below the lower'),
        ("1,inf,inf", {"label": ["w", "y"]}, 'column "w": inf is not finite'),
    ],
)
def test_a_bad_cell_is_located(tmp_path, row, options, message):
    write(tmp_path / "a.csv", "x,w,y\n1,1,1\n")
    path = write(tmp_path / "b.csv", f"x,w,y\n1,1,1\n{row}\n")
    with pytest.raises(InputError) as raised:
        encoded(tmp_path, **options)
    assert str(raised.value).startswith(f"{path}, row 2, {message}")


def test_an_upper_bound_may_be_infinite():
    table = pa.table({"x": [1], "low": [5], "high": [np.inf]})
    assert encoded(table, label=["low", "high"])["high"] == [np.inf]


def test_bytes_that_are_not_text_are_located():
    with pytest.raises(InputError, match='row 2, column "x": the bytes are not UTF-8'):
        encoded(pa.table({"x": [b"a", b"\xff"], "y": [0, 1]}))


@pytest.mark.parametrize(
    ("written", "options", "wanted"),
    [
        (["1.234,5", "-0,25"], {"decimal": ","}, [1234.5, -0.25]),
        (["1.000", "2.000", "500"], {"decimal": ","}, [1000, 2000, 500]),
        (["1.000", "1"], {"decimal": ",", "categorical": "x"}, ["1.000", "1"]),
        (["1,234.5", "1,000"], {"decimal": "."}, [1234.5, 1000]),
        (["?", "-999.0", "inf", "1"], {"missing": ["?", -999, np.inf]}, [None, None, None, 1]),
        (["-999.0", "3.0"], {"missing": -999, "categorical": "x"}, [None, "3"]),
        (["02134", "2134", ""], {"categorical": "x"}, ["02134", "2134", None]),
        (["1.10", "1.1", "1.0"], {"categorical": "x"}, ["1.10", "1.1", "1.0"]),
        (["NA", "DE", "None"], {}, ["NA", "DE", "None"]),
        (["02134", "NA", "7.0"], {"keep": "x"}, ["02134", None, "7"]),
        (["1970-01-02T12:00:00.000000001", "9999-12-31"], {}, [1.5, 2932896]),
        (["1970-01-02T06:00+06:00", "1970-01-03 00:00:00 UTC"], {}, [1, 2]),
    ],
    ids=str,
)
def test_cells_of_text(tmp_path, written, options, wanted):
    path = write(tmp_path / "a.csv", "x;z;y\n" + "".join(f"{cell};1;1\n" for cell in written))
    assert encoded(path, **options)["x"] == wanted


def test_missing_markers_apply_to_typed_columns():
    table = pa.table(
        {
            "whole": [-999, 1],
            "real": pa.array([-9.9, 1], pa.float32()),
            "text": pa.array(["?", "a"]).dictionary_encode(),
            "day": [date(9999, 12, 31), date(1970, 1, 2)],
            "y": [0, 1],
        }
    )
    found = encoded(table, missing=[-999, -9.9, "?", "9999-12-31"])
    assert [values[0] for values in found.values()] == [None, None, None, None, 0]
    assert [values[1] for values in found.values()] == [1, 1, "a", 1, 1]


@pytest.mark.parametrize("role", ["id", "group", "keep", "partition_by"])
def test_large_ids_never_pass_through_a_float(tmp_path, role):
    ids = [2**53 + 1, 2**63 - 1, 0]
    write(tmp_path / "a.csv", "k,x,y\n" + "".join(f"{id},1,1\n" for id in ids))
    types = [pa.int64(), pa.uint64(), pa.decimal128(38), pa.decimal128(38, 9)]
    for at, type in enumerate(types):
        table = pa.table({"k": pa.array(ids, type), "x": [1] * 3, "y": [1] * 3})
        pq.write_table(table, tmp_path / f"b{at}.pq")
    assert encoded(tmp_path, features="x", **{role: "k"})["k"] == list(map(str, ids)) * 5


def test_a_decimal_is_the_float_that_its_text_is():
    values = [Decimal("0.10"), Decimal("0"), Decimal("1E-9"), None]
    table = pa.table({"x": pa.array(values, pa.decimal128(20, 9)), "y": [1] * 4})
    assert encoded(table)["x"] == [np.float32(0.1), 0, np.float32(1e-9), None]


def test_a_time_is_the_same_text_in_any_unit():
    times = [datetime(2013, 1, 2), datetime(2013, 1, 2, 5, 30)]
    for unit in ("s", "ms", "us", "ns"):
        text = cells.as_text(pa.array(times, pa.timestamp(unit)))
        assert text.to_pylist() == ["2013-01-02", "2013-01-02 05:30:00"]


def test_later_data_is_read_by_the_training_schema(tmp_path):
    schema = Surveyed(pa.table({"zip": ["02134"], "size": [1.5], "y": [1]})).schema()
    later = Surveyed(write(tmp_path / "a.csv", "size,extra,zip\n2,?,00501\n"))
    assert later.values(schema.only("feature")) == {"zip": ["00501"], "size": [2]}
    with pytest.raises(InputError, match=r"""no column "y" \(the model's label\)"""):
        later.values(schema)
    with pytest.raises(InputError, match='row 1, column "size": "big" is not a number'):
        Surveyed(pa.table({"zip": ["1"], "size": ["big"], "y": [1]})).values(schema)
    with pytest.raises(InputError, match='row 1, column "size": "2013-01-01" is not a number'):
        Surveyed(pa.table({"zip": ["1"], "size": [date(2013, 1, 1)], "y": [1]})).values(schema)


def test_a_label_can_be_read_alone():
    surveyed = Surveyed(pa.table({"x": [1], "y": [0]}))
    assert surveyed.values(surveyed.schema().only("label")) == {"y": [0]}


def test_classes_written_as_floats_are_the_training_classes(tmp_path):
    surveyed = Surveyed(write(tmp_path / "a.csv", "x,y\n1,3.0\n1,7.0\n"), categorical="y")
    rule = LabelRule("multi:softprob", "any", ["3", "7"])
    assert surveyed.values(surveyed.schema(), rule) == surveyed.values()


@pytest.mark.parametrize(
    ("labels", "rule", "message"),
    [
        ([1, 0], LabelRule("reg:gamma", "positive"), "reg:gamma takes labels above 0"),
        ([1, 1.0000001], LabelRule("reg:logistic", "unit"), "the label 1.0000001 is out of range"),
        ([1, 2.5], LabelRule("rank:ndcg", "grade"), "whole numbers from 0 to 31"),
        ([1, 5], LabelRule("multi:softprob", "any", [1, 2]), "the class 5 does not occur"),
        (["a", "a."], LabelRule("binary:logistic", "any", ["a", "b"]), '"a." does not occur'),
        ([0.5, 2], LabelRule("binary:logistic", "any", [0, 1], True), "labels from 0 to 1"),
    ],
)
def test_a_label_must_suit_the_objective(labels, rule, message):
    with pytest.raises(InputError, match='row 2, column "y"') as raised:
        Surveyed(pa.table({"x": [1, 2], "y": labels})).values(labels=rule)
    assert message in str(raised.value)


def test_na_can_be_declared_a_class():
    surveyed = Surveyed(pa.table({"x": [1, 2], "y": ["EU", "NA"]}), missing=[])
    assert surveyed.values(labels=LabelRule("binary:logistic", "any"))["y"] == ["EU", "NA"]


def test_the_column_of_a_time_split_cannot_be_missing(tmp_path):
    surveyed = Surveyed(write(tmp_path / "a.csv", "x,month,y\n1,9,1\n1,NA,1\n"), keep="month")
    with pytest.raises(InputError, match='row 2, column "month": the value is missing'):
        surveyed.values(ordered_by="month")


@pytest.mark.exactness
@given(st.lists(st.datetimes(), min_size=1), st.sampled_from(["", "Z", " UTC", "+00:00"]))
def test_times_of_any_year_are_read_as_python_writes_them(times, zone):
    text = pa.array([time.isoformat() + zone for time in times] + [None], pa.large_string())
    assert cells.parse(text, "time", Reading()).to_pylist() == [*times, None]
