"""Filters and splits compare by what a column holds, in every source. pandas is the oracle."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator.errors import InputError
from orchestrator.records.wording import in_python
from orchestrator.records.workflow_file import parse_settings
from tests.tables.pipeline import encoded

ROWS = np.arange(730)
DAYS = pd.Series(pd.date_range("2023-01-01", periods=730))
HOURS = pd.Series(pd.date_range("2024-06-20", periods=730, freq="h", tz="America/Denver"))
COUNTS = pd.Series(ROWS % 20)
WAITS = pd.Series(pd.to_timedelta(ROWS, unit="h"))
QUARTERS = DAYS.dt.year.astype(str) + "-Q" + DAYS.dt.quarter.astype(str)


def day(format):
    return DAYS.dt.strftime(format)


ORDERED = {
    "an unpadded month": (day("%Y-%m"), "2024-9", DAYS >= "2024-09"),
    "a month": (day("%Y-%m"), "2024-09", DAYS >= "2024-09"),
    "a day among months": (day("%Y-%m"), "2024-09-01", DAYS >= "2024-09"),
    "a named month": (day("%b-%Y"), "Oct-2023", DAYS >= "2023-10"),
    "month first": (day("%m/%d/%Y"), "07/01/2024", DAYS >= "2024-07-01"),
    "day first": (day("%d.%m.%Y"), "07.01.2024", DAYS >= "2024-01-07"),
    "ISO among day first": (day("%d/%m/%Y"), "2024-01-07", DAYS >= "2024-01-07"),
    "a midnight among days": (day("%Y-%m-%d"), "2024-07-01T00:00:00", DAYS >= "2024-07-01"),
    "a year": (day("%Y-%m-%d"), 2024, DAYS >= "2024"),
    "dates": (DAYS, "1 Jul 2024", DAYS >= "2024-07-01"),
    "an offset": (HOURS, "2024-07-01T00:00-06:00", HOURS >= "2024-07-01"),
    "UTC": (HOURS.dt.tz_convert("UTC"), "2024-07-01", HOURS >= "2024-07-01T00:00Z"),
    "numbers": (COUNTS.astype(str), 10, COUNTS >= 10),
    "a number in quotes": (COUNTS.astype(str), "10", COUNTS >= 10),
    "decimal commas": (COUNTS.astype(str) + ",5", 10, COUNTS >= 10),
    "durations": (WAITS, "2 days", WAITS >= "2 days"),
    "quarters": (QUARTERS, "2024-Q2", DAYS >= "2024-04"),
    "grades": (pd.Series(list("ABCDE") * 146), "C", ROWS % 5 >= 2),
}
UNORDERED = {
    "weeks": ("week " + COUNTS.astype(str), "week 10", "only the alphabet"),
    "quarter first": (QUARTERS.str[5:] + "-" + QUARTERS.str[:4], "Q2-2024", "only the alphabet"),
    "months": (day("%b"), "Oct", "only the alphabet"),
    "levels": (pd.Series(["low", "medium", "high"] * 244)[:730], "low", "only the alphabet"),
    "either order": (day("%m/01/%Y"), "07/01/2024", "Set data.date_format"),
    "a value in either order": (DAYS, "07/01/2024", "YYYY-MM-DD"),
    "no zone": (HOURS, "2024-07-01", "has no time zone"),
    "a zone": (DAYS, "2024-07-01T00:00+02:00", "has a time zone"),
    "a duration": (COUNTS, "2 days", "is a duration"),
}


def sources(column, folder):
    frame = pd.DataFrame({"at": column, "x": ROWS[: len(column)] % 7, "y": ROWS[: len(column)]})
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet")
    return frame, folder / "rows.csv", folder / "rows.parquet"


@pytest.mark.parametrize(("column", "value", "later"), ORDERED.values(), ids=ORDERED)
def test_a_filter_goes_by_the_order_of_the_values(column, value, later, tmp_path):
    for source in sources(column, tmp_path):
        kept = encoded(source, features=["x"], filter=[["at", ">=", value]])["y"]
        assert kept == ROWS[later].tolist()


@pytest.mark.parametrize(("column", "value", "message"), UNORDERED.values(), ids=UNORDERED)
def test_a_filter_with_no_one_order_is_refused(column, value, message, tmp_path):
    for source in sources(column, tmp_path):
        with pytest.raises(InputError, match=message):
            encoded(source, features=["x"], filter=[["at", ">=", value]])


def validation_rows(run):
    rows = run.rows()
    return sorted(rows.y[rows["set"] == "validation"])


@pytest.mark.thorough
@pytest.mark.parametrize(("column", "value", "later"), ORDERED.values(), ids=ORDERED)
def test_a_split_goes_by_the_order_of_the_values(column, value, later, tmp_path, train, replay):
    split = {"column": "at", "from": value}
    for source in sources(column, tmp_path)[:2]:
        run = train(source, "y", features=["x"], validation=split, rounds=1)
        assert validation_rows(run) == ROWS[later].tolist()
    assert replay(run, data=source).identical
    assert train(workflow=run.workflow).digest == run.digest


@pytest.mark.thorough
@pytest.mark.parametrize(("column", "value", "message"), UNORDERED.values(), ids=UNORDERED)
def test_a_split_with_no_one_order_is_refused(column, value, message, tmp_path, train):
    frame, _, _ = sources(column, tmp_path)
    with pytest.raises(InputError, match=in_python(message)):
        train(frame, "y", features=["x"], validation={"column": "at", "from": value}, rounds=1)


@pytest.mark.thorough
@pytest.mark.parametrize("role", ["keep", "id", "categorical"])
def test_a_column_that_is_split_by_its_dates_keeps_its_text(role, train, replay, client):
    frame = pd.DataFrame({"at": day("%m/%d/%Y"), "x": ROWS % 7, "y": ROWS})
    split = {"column": "at", "from": "07/01/2024"}
    options = {role: ["at"], "holdouts": {"later": frame.assign(at="12/31/2025")}}
    run = train(frame, "y", **options, validation=split, review={"by": ["at"]}, rounds=1)
    assert validation_rows(run) == ROWS[DAYS >= "2024-07"].tolist()
    assert (
        run.rows().query("set != 'later'").sort_values("y")["at"].tolist() == frame["at"].tolist()
    )
    assert replay(run, data=frame).identical
    assert len(run.predict(frame)) == len(frame)
    assert list(orchestrator.validate(run, client=client).segments) == ["at"]


def test_a_stored_dataset_is_split_by_its_text_only_if_that_sorts(client, store, train):
    frame = pd.DataFrame({"a": day("%m/%d/%Y"), "b": day("%Y-%m"), "x": ROWS % 7, "y": ROWS})
    stored = orchestrator.prepare(frame, "y", keep=["a", "b"], client=client, store=store)
    split = {"column": "a", "from": "07/01/2024"}
    with pytest.raises(InputError, match=r"only the alphabet.*prepare the table with a validation"):
        train(stored, validation=split, rounds=1)
    again = orchestrator.prepare(
        frame, "y", keep=["a", "b"], validation=split, client=client, store=store
    )
    assert (
        validation_rows(train(again, validation=split, rounds=1))
        == ROWS[DAYS >= "2024-07"].tolist()
    )
    run = train(stored, validation={"column": "b", "from": "2024-07"}, rounds=1)
    assert validation_rows(run) == ROWS[DAYS >= "2024-07"].tolist()


@pytest.mark.parametrize("column", [day("%b-%Y"), HOURS], ids=["named months", "a zone"])
def test_forward_folds_follow_time(column, client, store):
    frame = pd.DataFrame({"at": column, "x": ROWS % 7, "y": ROWS})
    folded = orchestrator.cv(
        frame, "y", features=["x"], folds=2, forward="at", rounds=1, client=client, store=store
    )
    assert folded.predictions.fold.is_monotonic_increasing
    assert folded.predictions.index.tolist() == ROWS[-len(folded.predictions) :].tolist()


LONG = [str(10**22 + at) for at in range(3)]
SOUGHT = {
    "zeros in a file": (["000122", "000123", "000124"], "[000123]", [1]),
    "a number": (["000122", "000123", "000124"], "[123]", [1]),
    "a number among words": (["A00122", "000123", "B00124"], "[123, B00124]", [1, 2]),
    "zeros that differ": (["123", "0123", "124"], "[0123]", [1]),
    "zeros that were lost": ([122, 123, 124], "[000123]", [1]),
    "a word among numbers": (["122", "123", "124"], "[C3, '124']", [2]),
    "long ids": (LONG, f"[{LONG[1]}]", [1]),
    "long decimals": (list(map(Decimal, LONG)), f"[{LONG[1]}]", [1]),
    "dates": (["30/01/2024", "31/01/2024", "01/02/2024"], "[2024-02-01]", [2]),
    "flags": (["True", "False", "True"], "[false]", [1]),
}


@pytest.mark.parametrize(("column", "values", "found"), SOUGHT.values(), ids=SOUGHT)
def test_a_list_finds_the_same_ids_in_every_source(column, values, found, tmp_path):
    for operator, kept in (("in", found), ("not in", sorted({0, 1, 2} - {*found}))):
        filter = parse_settings([f"filter=[[at, {operator}, {values}]]"], "--set")["filter"]
        for source in sources(column, tmp_path):
            assert encoded(source, id="at", filter=filter)["y"] == kept


def test_text_is_never_true():
    with pytest.raises(InputError, match="never true or false"):
        encoded(pd.DataFrame({"x": ["Y", "N"], "y": 1}), filter=[["x", "!=", True]])


def test_markers_that_are_for_the_features_leave_the_label_to_a_filter():
    frame = pd.DataFrame({"x": [0, 1, 2], "y": [1, 0, 2]})
    options = {"missing": [0], "missing_in": "features"}
    assert encoded(frame, filter=[["y", "!=", None]], **options)["y"] == [1, 0, 2]
    assert encoded(frame, filter=[["x", "!=", None]], **options)["y"] == [0, 2]


def test_a_workflow_file_keeps_the_zone_of_a_time():
    (time,) = parse_settings(["from=2024-07-01T00:00:00+02:00"], "--set").values()
    assert time.isoformat() == "2024-07-01T00:00:00+02:00"
