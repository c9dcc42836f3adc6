"""Dates, durations and numbers as people write them, and advice that mends the file."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io.arff

from orchestrator import InputError
from orchestrator.records.workflow import Reading, Split
from orchestrator.tables.encoding.checks import LabelRule
from tests.tables.pipeline import Surveyed, encoded, write

TIMES = pd.date_range("2022-12-25 13:05", periods=80, freq="127h")
AMOUNTS = np.array([8.9, 399.57, 1204.5, -12.25, 1234567.5, 0.5])


def days(times):
    return list(np.float32((times - pd.Timestamp(0)) / pd.Timedelta(days=1)))


def csv(folder, cells):
    pd.DataFrame({"x": list(cells), "y": 1}).to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def following_the_advice(path, **options):
    """Read the file, and set each option that a message names. Advice must never repeat."""
    for _ in range(4):
        try:
            return encoded(path, **options)["x"], options
        except InputError as error:
            message = str(error)
        steps = re.findall(r'data\.(\w+) to (\[.*\]|"[^"]*"|\d+)', message)
        new = {key: json.loads(value) for key, value in steps}
        assert options | new != options, message
        options |= new
    raise AssertionError(options)


@pytest.mark.parametrize(
    "format",
    [
        *("%Y/%m/%d", "%Y/%-m/%-d", "%d %b %Y", "%-d %B %Y", "%d-%^b-%Y", "%b %-d, %Y", "%B %d %Y"),
        *("%Y/%m/%d %H:%M", "%-d %b %Y %H:%M:%S"),
    ],
)
def test_a_date_that_cannot_be_mistaken_is_read(format, tmp_path):
    times = TIMES if "%H" in format else TIMES.normalize()
    assert encoded(csv(tmp_path, times.strftime(format)))["x"] == days(times)


@pytest.mark.parametrize("cell", ["31 Feb 2023", "2023/13/01", "2023/02/29"])
def test_a_day_that_does_not_exist_is_named(cell, tmp_path):
    with pytest.raises(InputError, match=rf'row 2, column "x": "{cell}" is not a date'):
        encoded(csv(tmp_path, ["2023/01/31", cell]))


@pytest.mark.parametrize(
    "format",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m-%d-%y", "%Y.%m.%d", "%d-%b-%y"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"),
    ],
)
def test_the_one_format_that_fits_all_cells_is_taken(format, tmp_path):
    times = TIMES if ":" in format else TIMES.normalize()
    path = csv(tmp_path, times.strftime(format))
    assert encoded(path)["x"] == encoded(path, date_format=format)["x"] == days(times)


def test_an_ambiguous_date_gets_both_formats_and_the_wrong_one_is_found_out(tmp_path):
    path = csv(tmp_path, ["01/02/2023", "01/03/2023"])
    with pytest.raises(InputError, match='date_format to "%d/%m/%Y" or "%m/%d/%Y"'):
        encoded(path)
    assert following_the_advice(path)[0] == days(pd.to_datetime(["2023-02-01", "2023-03-01"]))
    path = csv(tmp_path, ["01/02/2023", "01/31/2023"])
    found, _ = following_the_advice(path, date_format="%d/%m/%Y")
    assert found == days(pd.to_datetime(["2023-01-02", "2023-01-31"]))


def test_digits_are_dates_only_if_the_whole_column_fits_the_format(tmp_path):
    times = TIMES.normalize()
    assert encoded(csv(tmp_path, times.strftime("%Y%m%d")), date_format="%Y%m%d")["x"] == days(
        times
    )
    assert encoded(csv(tmp_path, [20230104, 7, 9]), date_format="%Y%m%d")["x"] == [20230104, 7, 9]


@pytest.mark.parametrize("options", [{"date_format": "DD/MM/YYYY"}, {"symbols": ["-"]}])
def test_an_option_that_cannot_work_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Reading.parse(options, "data")


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        "{:.2f}%".format,
        "${:.2f}".format,
        lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}",
        lambda v: german(f"{v:,.2f}") + " €",
        lambda v: german(f"{v:.2f}"),
        lambda v: f"{v:,.2f}".replace(",", "'"),
        lambda v: german(f"{v:,.2f}").replace(".", "\u00a0"),
        "{:.2f} USD".format,
        '="{:.2f}"'.format,
    ],
)
def test_following_the_advice_for_a_number_mends_the_file(spell, tmp_path):
    path = csv(tmp_path, map(spell, AMOUNTS.tolist()))
    assert following_the_advice(path)[0] == list(np.float32(AMOUNTS))


@pytest.mark.parametrize("cell", ["(5.00)", "5.00-", "\u22125.00"])
def test_a_ledgers_sign_is_read(cell, tmp_path):
    assert encoded(csv(tmp_path, ["1.5", cell]))["x"] == [1.5, -5]
    with pytest.raises(InputError, match="Write it as a plain number"):
        encoded(csv(tmp_path, ["1.5", "(-5.00)"]))


def test_the_options_for_numbers_and_dates_apply_to_typed_text():
    table = pa.table({"x": ["8,5%"], "day": ["02/01/1970"], "y": [1]})
    found = encoded(table, symbols=["%"], decimal=",", date_format="%d/%m/%Y")
    assert found == {"x": [8.5], "day": [1], "y": [1]}


def test_symbols_leave_categories_alone(tmp_path):
    cells = ["5% off", "free", "$ menu"]
    assert encoded(csv(tmp_path, cells), symbols=["%", "$"])["x"] == cells


@pytest.mark.parametrize("first", ["sep=;", '"sep=;"', "SEP=;;"])
def test_excels_separator_line_needs_no_option(first, tmp_path):
    path = write(tmp_path / "a.csv", f"{first}\r\nx;y;z\r\n1;2;3\r\n4;5;6\r\n")
    assert following_the_advice(path) == ([1, 4], {})


def test_arff_is_named_and_scipy_reads_it_for_us(tmp_path):
    head = "% a comment\n\n@RELATION r\n@ATTRIBUTE x NUMERIC\n@ATTRIBUTE y {a,b}\n@DATA\n"
    path = write(tmp_path / "rows.arff", head + "1.5,a\n?,b\n")
    with pytest.raises(InputError, match=r"ARFF file.*scipy\.io\.arff\.loadarff"):
        encoded(path)
    assert encoded(pd.DataFrame(scipy.io.arff.loadarff(path)[0])) == {
        "x": [1.5, None],
        "y": ["a", "b"],
    }


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_is_a_number_of_days_in_any_unit(unit):
    waits = pd.Series(pd.to_timedelta(["36h", None, "-1s", "20000D", "0s"])).dt.as_unit(unit)
    expected = [None if v != v else v for v in np.float32(waits / pd.Timedelta(days=1))]
    assert encoded(pd.DataFrame({"x": waits, "y": 1}))["x"] == expected
    assert encoded(pd.DataFrame({"x": waits, "y": 1}), filter=[["x", ">", 1]])["x"] == [1.5, 20000]


def test_a_class_that_looks_missing_is_a_class_only_in_a_typed_column(tmp_path):
    table, rule = (
        pa.table({"x": [1, 2], "y": ["None", "Severe"]}),
        LabelRule("multi:softprob", "any"),
    )
    assert Surveyed(table).values(labels=rule)["y"] == ["None", "Severe"]
    path = write(tmp_path / "a.csv", "x,y\n1,None\n2,Severe\n")
    with pytest.raises(InputError, match=r"looks missing.* set that to \[\]"):
        Surveyed(path).values(labels=rule)
    assert Surveyed(path, missing=[]).values(labels=rule)["y"] == ["None", "Severe"]


@pytest.mark.parametrize(
    ("format", "start", "kind"),
    [
        ("%Y/%m/%d", "2023/06/01", "category"),  # as in the first release, whose split was right
        ("%Y/%m/%d", "2023-06-01", "time"),
        ("%d %b %Y", "2023-06-01", "time"),
        ("%d %b %Y", "1 Jun 2023", "time"),
    ],
)
def test_a_split_and_a_filter_by_written_dates_go_by_time(format, start, kind, tmp_path, train):
    frame = pd.DataFrame({"day": TIMES.strftime(format), "x": np.arange(80) % 7, "y": range(80)})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    surveyed = Surveyed(path, features=["x"], keep=["day"])
    assert surveyed.schema().columns[-1].kind == "category"
    assert surveyed.schema(Split(column="day", start=start)).columns[-1].kind == kind
    later = int((pd.Timestamp("2023-06-01") <= TIMES).sum())
    run = train(path, "y", features=["x"], validation={"column": "day", "from": start}, rounds=1)
    assert run.manifest.result.rows["validation"] == later
    assert len(encoded(path, keep=["day"], filter=[["day", ">=", start]])["x"]) == later
