from datetime import date

import pyarrow as pa
import pyarrow.csv
import pytest

from orchestrator.errors import InputError
from tests.tables.pipeline import Surveyed, encoded, write

TABLE = pa.table(
    {
        "number": pa.array([0.1, 2, 3, None], pa.float32()),
        "town": ["Bonn", "Köln", None, "Ulm"],
        "day": [date(2013, 9, 30), date(2013, 10, 1), date(2014, 1, 1), None],
        "open": [True, False, None, True],
        "big": [2**53, 2**53 + 1, 0, -1],
        "huge": pa.array([2**64 - 1, 2**64 - 2, 0, 1], pa.uint64()),
        "y": [0, 1, 2, 3],
    }
)
CASES = [
    ([["number", "==", 0.1]], [0]),
    ([["number", "!=", 2]], [0, 2]),
    ([["number", "not in", [2, 3]]], [0, 3]),
    ([["number", "==", None]], [3]),
    ([["town", "!=", None]], [0, 1, 3]),
    ([["town", "in", ["Ulm", "Rom"]]], [3]),
    ([["day", ">=", "2013-10"]], [1, 2]),
    ([["day", "<", 2014]], [0, 1]),
    ([["day", "=", date(2013, 10, 1)]], [1]),
    ([["open", "==", True]], [0, 3]),
    ([["big", "==", 2**53 + 1]], [1]),
    ([["huge", "==", 2**64 - 2]], [1]),
    ([["huge", ">", -1]], [0, 1, 2, 3]),
    ([["y", ">", 0.5], ["y", "<=", 2]], [1, 2]),
    ([[["y", "==", 0]], [["town", "==", "Ulm"]]], [0, 3]),
    ([["y", ">", 9]], []),
]


@pytest.mark.parametrize(("filter", "kept"), CASES, ids=str)
def test_a_filter_keeps_the_same_rows_of_a_table_and_of_text(tmp_path, filter, kept):
    pyarrow.csv.write_csv(TABLE, tmp_path / "a.csv")
    for source in (TABLE, tmp_path):
        ((table, rows),) = Surveyed(source, filter=filter, features=["town", "day"]).batches()
        assert table["2"].to_pylist() == rows.tolist() == kept


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (["twon", "==", 1], 'no column "twon" (data.filter). Did you mean "town"?'),
        (["number", "==", "many"], 'for column "number": "many" is not a number'),
        (["day", "<", "soon"], '"soon" is not a date or a time'),
        (["town", "in", "Ulm"], "a list goes with in and not in"),
        (["number", "<", None], "null goes with == and != only"),
    ],
)
def test_refusals(condition, message):
    with pytest.raises(InputError) as raised:
        encoded(TABLE, filter=[condition])
    assert message in str(raised.value)


def test_rows_that_are_left_out_are_not_checked_but_are_counted():
    table = pa.table({"x": [float("inf"), 1, 1e39], "y": [float("nan"), 1, 1]})
    with pytest.raises(InputError, match='row 3, column "x"'):
        encoded(table, filter=[["y", "!=", None]])


@pytest.mark.parametrize("options", [{"id": "code"}, {"drop": "code", "categorical": "code"}])
def test_a_filter_on_codes_that_are_mostly_digits(tmp_path, options):
    path = write(tmp_path / "a.csv", "code,x,y\n1,1,0\n2,1,1\nC3,1,2\n")
    assert encoded(path, filter=[["code", "!=", "C3"]], **options)["y"] == [0, 1]


def test_a_table_of_string_views_can_be_filtered():
    table = pa.table({"x": pa.array(["a", "b"], pa.string_view()), "y": [0, 1]})
    assert encoded(table, filter=[["y", "==", 1]])["x"] == ["b"]
