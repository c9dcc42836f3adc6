"""The one reading that fits all of a column's cells is taken, and several are refused."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator import InputError
from orchestrator.records.column_types import ColumnType
from orchestrator.records.workflow import Reading
from orchestrator.tables.surveying.spelling import type_of_literal
from orchestrator.tables.values import cells
from tests.tables.pipeline import Surveyed, encoded, write

TIMES = pd.date_range("2022-12-25 00:05", periods=60, freq="132h")
MONTHS = pd.date_range("2010-01-01", periods=24, freq="MS")


def days(times):
    return list(np.float32((times - pd.Timestamp(0)) / pd.Timedelta(days=1)))


@pytest.fixture(params=["csv", "typed"])
def table(request, tmp_path):
    """Gives columns of text as a CSV file, or typed as text."""

    def make(**columns):
        frame = pd.DataFrame({name: list(cells) for name, cells in columns.items()}).assign(y=1)
        if request.param == "typed":
            return frame
        frame.to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv"

    return make


@pytest.mark.parametrize(
    "format",
    [
        *("%-d.%-m.%Y", "%d. %m. %Y", "%d/%m/%y", "%-m/%-d/%y %-H:%M", "%-m/%-d/%Y %-I:%M:%S %p"),
        *("%Y-%m-%d %-H:%M", "%Y-%-m-%-d", "%d%^b%Y:%H:%M:%S", "%A, %B %-d, %Y", "%d. %B %Y"),
        *("%b %-d, %Y, %I:%M%P", "%d/%b/%Y"),
    ],
)
def test_dates_are_read(format, table):
    times = TIMES if ":" in format else TIMES.normalize()
    assert encoded(table(x=times.strftime(format)))["x"] == days(times)


@pytest.mark.parametrize("format", ["%b-%Y", "%B %Y", "%b-%y", "%Y-%m", "%Y/%-m", "%m/%Y"])
def test_a_month_is_its_first_day(format, table):
    assert encoded(table(x=MONTHS.strftime(format)))["x"] == days(MONTHS)


def test_a_midnight_may_lack_its_clock_and_an_offset_counts(table):
    assert encoded(table(x=["13/01/1970", "NA", "14/01/1970 6:00 PM"]))["x"] == [12, None, 13.75]
    assert encoded(table(x=["13/01/1970 12:00 +06:00", "14/01/1970 12:00 GMT"]))["x"] == [
        12.25,
        13.5,
    ]


@pytest.mark.parametrize(
    ("given", "numbers"),
    [
        (["1,5", "-2", "NA"], [1.5, -2, None]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1.234.567", "12.500"], [1234567, 12500]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1 234", "12\u00a0345,5", "1\u202f000"], [1234, 12345.5, 1000]),
        (["1'234.5", "12\u2019000"], [1234.5, 12000]),
        (["12,34,567.5", "1,000"], [1234567.5, 1000]),
        (["1.125", "2.250"], [1.125, 2.25]),
        ([" 1.5", "2 ", " "], [1.5, 2, None]),
    ],
)
def test_numbers_are_read(given, numbers, table):
    assert encoded(table(x=given))["x"] == numbers


@pytest.mark.parametrize(
    ("given", "cause", "options", "first"),
    [
        (["1,234", "12"], "data.decimal", {"decimal": "."}, 1234),
        (["12.500", "987"], "data.decimal", {"decimal": ","}, 12500),
        (["02/01/1970 6:00"], "data.date_format", {"date_format": "%d/%m/%Y"}, 1.25),
        (["23-01-31", "23-02-01"], '"%y-%m-%d"', {"date_format": "%y-%m-%d"}, 19388),
        (["31-Jan-55", "01-Feb-80"], "century", {"date_format": "%d-%b-%y"}, 31076),
    ],
)
def test_several_readings_are_refused_until_one_is_chosen(given, cause, options, first, table):
    source = table(x=given)
    assert Surveyed(source).columns.type("x").holds == "text"
    with pytest.raises(InputError, match=f'row 1, column "x": .*{cause}'):
        encoded(source)
    assert encoded(source, **options)["x"][0] == first


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], 'row 3.*"01/15/2024" is not a date of the'),
        (["13/01/2024", "14/01/2024", "31/02/2024"], 'row 3.*"31/02/2024" is not a date'),
        (["1,5", "2,5", "n.a."], 'row 3.*"n.a." is not a number'),
        (["2024-01-01T05:00Z", "2024-01-01T05:00"], "row 2.*has no time zone"),
        (["$5.50", "$6"], "data.symbols"),
    ],
)
def test_the_cell_that_spoils_a_reading_is_named(given, message, table):
    with pytest.raises(InputError, match=message):
        encoded(table(x=given))


def test_other_columns_settle_a_spelling(table):
    found = encoded(table(x=["1.234", "12.500"], z=["0,5", "2"]))
    assert (found["x"], found["z"]) == ([1234, 12500], [0.5, 2])
    assert encoded(table(x=["1,234"], z=["0.5"]))["x"] == [1234]
    assert encoded(table(x=["01/02/1970"], z=["01/13/1970"]))["x"] == [1]
    assert encoded(table(x=["1.125"], z=["1,2"]), categorical="z")["x"] == [1.125]
    with pytest.raises(InputError, match=r"data\.decimal"):
        encoded(table(x=["1,234"], z=["0.5"], w=["0,5"]))


def test_a_later_table_follows_training_unless_its_cells_prove_otherwise(table):
    def spelling(given, **known):
        type = Surveyed(table(x=given)).columns.type("x", ColumnType(**known))
        return type.date_format or type.decimal

    assert spelling(["01/02/2024"], holds="date", date_format="%d/%m/%Y") == "%d/%m/%Y"
    assert spelling(["01/13/2024"], holds="date", date_format="%d/%m/%Y") == "%m/%d/%Y"
    assert spelling(["01/02/55"], holds="date", date_format="%d/%m/%y") == "%d/%m/%y"
    assert spelling(["1.234"], holds="number", decimal=",") == ","
    assert spelling(["1.25"], holds="number", decimal=",") is None


@pytest.mark.parametrize("role", [{"drop": "z"}, {"keep": "z"}, {"features": "x"}])
def test_an_unused_column_that_may_hold_lists_settles_nothing(role, table):
    assert encoded(table(x=["1.125", "2.250"], z=["1,2", "3"]), **role)["x"] == [1.125, 2.25]
    assert encoded(table(x=["1.125", "2.250"], z=["0,25", "3"]), **role)["x"] == [1125, 2250]


def test_only_a_column_whose_spelling_has_changed_overrules_training(table):
    def spelling(x, z, x_was, z_was):
        columns = Surveyed(table(x=[x], z=[z])).columns
        columns.follow({"x": x_was, "z": z_was})
        return columns.type("x", x_was).spelling

    us, uk = (ColumnType(holds="date", date_format=f) for f in ("%m/%d/%Y", "%d/%m/%Y"))
    assert spelling("01/02/2024", "01/13/2024", uk, us) == uk.spelling
    assert spelling("01/02/2024", "01/13/2024", uk, uk) == us.spelling
    plain = ColumnType(holds="number")
    assert spelling("1.125", "0,5", plain, ColumnType(holds="text")) == {}
    assert spelling("1.125", "0,5", plain, plain) == {"decimal": ","}


def test_grades_are_no_negative_numbers(tmp_path):
    with pytest.raises(InputError, match='"1-" may be a grade'):
        encoded(write(tmp_path / "a.csv", "x,y\n1,0\n1-,0\n2,1\n"))


def test_a_month_that_may_be_a_season_is_one_where_training_had_months(table):
    columns = Surveyed(table(x=["2011-12"])).columns
    assert columns.type("x", ColumnType(holds="date")).date_format == "%Y-%m"


def test_a_literal_is_read_as_a_column_of_one_cell():
    assert type_of_literal("2024-9", Reading(), None).date_format == "%Y-%m"
    assert type_of_literal("07/01/2024", Reading(), None) is None


@pytest.mark.parametrize(
    "given",
    [
        ["2011-12", "2012-13"],
        ["2009-10", "2010-11"],
        ["2019-1", "2019-2"],
        ["30 days", "60 days"],
        ["02:00:00"],
        ["Junior 10-12"],
    ],
)
def test_words_that_resemble_times_stay_categories(given, table):
    assert encoded(table(x=given))["x"] == given


@pytest.mark.parametrize("step", ["127min", "24h"])
@pytest.mark.parametrize(
    "spell", [lambda waits: waits.astype(str), lambda w: w.map(pd.Timedelta.isoformat)]
)
def test_durations_in_text_equal_the_frames(step, spell, table):
    waits = pd.Series(pd.timedelta_range("-2D", periods=40, freq=step))
    source = table(x=spell(waits))
    assert Surveyed(source).columns.type("x").holds == "duration"
    assert encoded(source) == encoded(pd.DataFrame({"x": waits, "y": 1}))


@pytest.mark.parametrize("names", ["abc", "cba"])
def test_the_file_that_proves_a_spelling_may_come_anywhere(names, tmp_path):
    write(tmp_path / f"{names[0]}.csv", "x,y\n02/01/1970,1\n")
    pq.write_table(pa.table({"x": ["03/01/1970"], "y": [1]}), tmp_path / f"{names[1]}.pq")
    pq.write_table(pa.table({"x": ["13/01/1970"], "y": [1]}), tmp_path / f"{names[2]}.pq")
    assert sorted(encoded(tmp_path)["x"]) == [1, 2, 12]


def test_files_with_and_without_a_zone_are_refused(tmp_path):
    pq.write_table(pa.table({"x": TIMES.tz_localize("UTC"), "y": range(60)}), tmp_path / "a.pq")
    write(tmp_path / "b.csv", "x,y\n2024-01-01 05:00,1\n")
    with pytest.raises(InputError, match=r"a time with a zone in .*a\.pq but a time in .*b\.csv"):
        encoded(tmp_path)


def test_a_header_in_another_letter_case_is_read(tmp_path):
    write(tmp_path / "rows/a.csv", "x,Y\n1.5,1\n")
    pq.write_table(pa.table({"X": ["2.5"], "y": [2]}), tmp_path / "rows/b.pq")
    assert encoded(tmp_path / "rows") == {"x": [1.5, 2.5], "y": [1, 2]}
    later = Surveyed(pa.table({"X": ["3.5"], "Y": [3]}))
    assert later.values(Surveyed(tmp_path / "rows").schema()) == {"x": [3.5], "y": [3]}
    with pytest.raises(InputError, match='no column "X"'):
        encoded(pa.table({"x": [1], "y": [1]}), features=["x", "X"])


def test_long_decimals_beside_a_fraction_keep_their_digits():
    given = ["100000000000000000001", "100000000000000000002.5", "0.5"]
    column = pa.array(map(Decimal, given), pa.decimal128(30, 2))
    assert cells.as_text(cells.clean(column, Reading())).to_pylist() == given
    given = ["123456789012345.001", "123456789012345.002", "0.5"]
    column = pa.array(map(Decimal, given), pa.decimal128(30, 5))
    assert cells.clean(column, Reading(), exact=True).to_pylist() == given
