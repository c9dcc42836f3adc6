"""A later table, and a source's own files, are held to one type for each column."""

import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator.errors import InputError
from orchestrator.tables.encoding.checks import LabelRule
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.types.recorded import Known
from orchestrator.tables.values import durations, sparse
from orchestrator.tables.values.categories import recode
from tests.tables.pipeline import Surveyed, write

HOURS = pd.Series(pd.date_range("2024-01-08 09:00", periods=2, freq="h"))
ZONED = HOURS.dt.tz_localize("America/Denver")
DAYS = [date(2024, 1, 30), date(2024, 1, 31)]
WAITS = pd.Series(pd.to_timedelta([26, -2], "h"))
TENTHS = np.float32([0.1, 0.7])


class Csv(list):
    """The cells of a column of delimited text."""


@pytest.fixture
def source(tmp_path):
    def made(cells, name="t"):
        if isinstance(cells, Csv):
            lines = "".join(f"{cell},1\n" for cell in cells)
            return write(tmp_path / f"{name}.csv", f"x,y\n{lines}")
        return pa.table({"x": pa.array(cells), "y": np.ones(len(cells))})

    return made


def trained(table, **options):
    """Return a training table's schema, what is known of it, and its values."""
    first = Surveyed(table, **options)
    schema, values = first.schema(), first.values()
    types = Encoder.of(schema, first.data, first.columns, training=True).types
    words = [sorted(set(values[c.name]) - {None}) * c.is_text for c in schema.dense_features]
    return schema, Known.of(types, schema, words), values


def both(source, first, later, **options):
    """Return the column as the model gets it from each table."""
    schema, known, values = trained(source(first), **options)
    found = Surveyed(source(later, "later")).values(schema, known=known)
    if not schema.columns[0].is_text:
        return values["x"], found["x"]
    words = pa.array(known.categories["x"].words, pa.large_string())
    return [recode(pa.array(v["x"], pa.large_string()), words).tolist() for v in (values, found)]


@pytest.mark.parametrize("categorical", [None, ["x"]])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (ZONED, ZONED.dt.tz_convert("Asia/Tokyo")),
        (ZONED, ["2024-01-08T16:00:00Z", "2024-01-08 10:00:00-07:00"]),
        (Csv(ZONED), ZONED),
        (HOURS, ["2024-01-08T09:00:00.000", "2024-01-08 10:00"]),
        (DAYS, pd.to_datetime(DAYS)),
        (DAYS, ["2024-01-30T00:00:00.000Z", "2024-01-31T00:00:00.000Z"]),
        (DAYS, Csv(["30/01/2024", "31/01/2024"])),
        (Csv(["30/01/2024", "31/01/2024"]), DAYS),
        (WAITS, ["P1DT2H0M0S", "P-1DT22H0M0S"]),
        (WAITS, Csv(WAITS)),
        (Csv(WAITS), WAITS),
        (WAITS, WAITS.astype("timedelta64[ms]")),
        ([True, False], [1, 0]),
        ([1, 0], [True, False]),
        ([1.0, 0.0], Csv(["TRUE", "FALSE"])),
        (Csv(["02134", "90210"]), [2134, 90210]),
        (Csv(["02134", "90210"]), Csv(["2134.0", "90210.0"])),
        ([2134, 90210], ["02134", "90210"]),
        ([2134, 90210], [" 2134", "90210 "]),
        (TENTHS, TENTHS.astype(float)),
        (TENTHS.astype(float), TENTHS),
        (TENTHS, json.loads(pd.Series(TENTHS).to_json(orient="values"))),
        (TENTHS, Csv(TENTHS.astype(float))),
        ([Decimal("1.10"), Decimal("2.00")], Csv(["1.10", "2.00"])),
        (Csv(["1.10", "2.50"]), [1.1, 2.5]),
    ],
)
def test_what_has_one_meaning_is_converted(first, later, categorical, source):
    expected, found = both(source, first, later, categorical=categorical)
    assert found == expected
    assert len(set(expected)) == 2


@pytest.mark.parametrize("categorical", [None, ["x"]])
@pytest.mark.parametrize(
    ("first", "later", "problem"),
    [
        (ZONED, HOURS, "has no time zone"),
        (ZONED, Csv(HOURS), "has no time zone"),
        (ZONED, DAYS, "has no time zone"),
        (Csv(ZONED), ["2024-01-08T16:00:00Z", "2024-01-08 10:00"], "row 2.*has no time zone"),
        (HOURS, ZONED, "has a time zone"),
        (HOURS, ["2024-01-08T09:00:00Z"], "has a time zone"),
        (DAYS, ZONED, "has a time zone"),
        (DAYS, [1_706_572_800_000], "not a date|categories are other text"),
        (WAITS, [93_600_000], "93600000 is no duration"),
        (WAITS, Csv(["1.5"]), "is no duration"),
        (WAITS, ["P1M"], "is no duration"),
        ([1.5, 2.5], WAITS, "this is a duration"),
        ([1.5, 2.5], Csv(WAITS), "this is a duration|is not a number"),
        ([1, 2], ["P2D"], "this is a duration|is not a number"),
        ([1, 2], ["red"], '"red" is not a number'),
    ],
)
def test_the_rest_is_refused(first, later, problem, categorical, source):
    with pytest.raises(InputError, match=f'(?=.*column "x").*({problem})'):
        both(source, first, later, categorical=categorical)


@pytest.mark.parametrize(
    ("first", "later", "codes"),
    [
        (["02134", "90210"], [2134.0, 1.0], [0, None]),
        (["02134", "90210"], ["2134", "K1A"], [0, None]),
        (["1", "2", "3+"], [2, 4], [1, None]),
        (["1.10", "1.2"], ["1.1", "1.2"], [None, 1]),
        (["007", "07"], Csv(["07", "7"]), [1, None]),
        (["red", "blue"], ["7", "red"], [None, 1]),
        ([1, 2], Csv(["2", "V12"]), [1, None]),
        ([1, 2], ["2", "unknown"], [1, None]),
        ([2134, 90210], ["K1A 0B1"], [None]),
        (["7", "A1", "B2"], Csv(["8"]), [None]),
        ([2**60, 2**60 + 1], Csv([f"0{2**60 + 1}", 2**60 + 2]), [1, None]),
        ([1234567.01, 1.5], [1234567.02, 1.5], [None, 0]),
    ],
)
def test_a_new_category_stays_new(first, later, codes, source):
    found = both(source, first, later, categorical=["x"])[1]
    assert [None if np.isnan(code) else code for code in found] == codes


@pytest.mark.parametrize(
    ("first", "later", "problem"),
    [
        (["7", "007"], [7], "could stand for several"),
        (["1.1", "1.10"], [1.1], "could stand for several"),
        (["red", "blue"], [0], 'is a number, but .* such as "red"'),
        (["red", "blue"], Csv([0, 1]), "is a number, but the"),
        (["0", "a", "b"], [0, 1], "row 2.*is a number, but the"),
        ([7, 8], ["store 7"], "is not a number"),
        ([7, 8], ["2024-01-30"], "is not a number"),
        (["yes", "no"], [True], "categories are other text"),
        (["red", "blue"], DAYS, "is a date or a time, but the"),
        ([2**24 + 1, 2**24 + 2], np.float32([2**24 + 2]), "may have rounded"),
    ],
)
def test_a_value_that_names_no_one_category_is_refused(first, later, problem, source):
    with pytest.raises(InputError, match=problem):
        both(source, first, later, categorical=["x"])


def test_a_boolean_takes_no_other_number(source):
    with pytest.raises(InputError, match=r"row 2.*2 is not 0 or 1"):
        both(source, [True, False], [1, 2])


def test_a_label_finds_its_class():
    schema, known, _ = trained(pa.table({"x": [1, 2], "y": ["01", "n"]}))
    rule = LabelRule("binary:logistic", "any", ["01", "n"])
    found = Surveyed(pa.table({"x": [1], "y": [1.0]})).values(schema, rule, known=known)
    assert found["y"] == ["01"]


def test_neither_a_replay_nor_a_model_without_types_is_refused(source):
    schema, known, _ = trained(source(WAITS))
    for lenient in (Known(known.types, replay=True), Known()):
        assert Surveyed(source([1.5])).values(schema, known=lenient)["x"] == [1.5]


def files(tmp_path, source, *parts):
    for at, cells in enumerate(parts):
        table = source(cells, f"own/{at}")
        if not isinstance(cells, Csv):
            (tmp_path / "own").mkdir(exist_ok=True)
            pq.write_table(table, tmp_path / f"own/{at}.parquet")
    return Surveyed(tmp_path / "own", categorical=["x"])


@pytest.mark.parametrize(
    "parts",
    [
        (TENTHS, TENTHS.astype(float)),
        ([1.1, 2.0], ["1.10", "2.00"]),
        ([1, 0], [True, False]),
        (HOURS, ["2024-01-08T09:00:00.000", "2024-01-08T10:00:00.000"]),
    ],
)
def test_a_sources_files_give_a_category_one_spelling(parts, tmp_path, source):
    found = files(tmp_path, source, *parts).values()["x"]
    assert found[:2] == found[2:]


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ((["02134"], [2134]), "has leading zeros"),
        ((ZONED, HOURS), "has no time zone"),
        ((WAITS, [1.5]), "duration"),
    ],
)
def test_files_whose_categories_cannot_be_matched_are_refused(parts, problem, tmp_path, source):
    with pytest.raises(InputError, match=problem):
        files(tmp_path, source, *parts).values()


def assembled(names, size):
    """Return a Spark vector whose position called n holds the number n."""
    vector = {"type": 0, "size": size, "indices": range(len(names)), "values": [*map(float, names)]}
    attributes = {"numeric": [{"idx": at, "name": name} for at, name in enumerate(names)]}
    fields = [{"name": "v", "metadata": {"ml_attr": {"attrs": attributes}}}]
    metadata = {"org.apache.spark.sql.parquet.row.metadata": json.dumps({"fields": fields})}
    return pa.table(
        {"v": [vector | {"indices": [*vector["indices"]]}], "y": [1]}, metadata=metadata
    )


@pytest.mark.parametrize("size", [3, 5_000])
def test_a_vector_is_put_in_the_order_of_its_names(size):
    first = Surveyed(assembled("123", size))
    schema = first.schema()
    known = Known(Encoder.of(schema, first.data, first.columns, training=True).types)
    ((expected, _),) = first.batches()
    ((found, _),) = Surveyed(assembled("231", size)).batches(schema, known=known)
    assert found == expected
    assert (sparse.COLUMN in found.column_names) == (size > 3)
    with pytest.raises(InputError, match='names position 1 "4", but it was "2" in training'):
        Surveyed(assembled("143", size)).batches(schema, known=known)


@pytest.mark.parametrize("spell", [str, pd.Timedelta.isoformat, lambda t: str(t.to_pytimedelta())])
def test_durations_are_read_as_pandas_and_python_write_them(spell):
    spans = pd.to_timedelta(np.random.default_rng(0).integers(-(10**12), 10**12, 200), "us")
    text = pa.array(map(spell, spans), pa.large_string())
    assert durations.parse(text).to_pylist() == list(spans)
