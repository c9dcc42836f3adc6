"""Each cheap way through the survey, the encoder and the checks, beside the general one."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from orchestrator.errors import InputError
from orchestrator.records.workflow import Reading
from orchestrator.tables.encoding import blocks
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.quality import findings
from orchestrator.tables.readers import frames
from orchestrator.tables.readers.formats import read
from orchestrator.tables.surveying import counting
from orchestrator.tables.values import cells, dates, numerals, texts
from orchestrator.tables.values.categories import factorise, recode
from tests.tables.pipeline import Surveyed, encoded, write

READINGS = [Reading(), Reading(decimal="."), Reading(decimal=","), Reading(missing=[7])]
SPELLINGS = {
    "fractions": lambda n: f"{n / 100 - 20:.2f}",
    "thousands or decimals": lambda n: f"{1 + n / 1000:.3f}",
    "commas": lambda n: f"{n / 100:.2f}".replace(".", ","),
    "grouped": lambda n: f"{n * 7.31:,.2f}",
    "counts": lambda n: str(n % 200),
    "whole floats": lambda n: f"{n % 50}.0",
    "padded": lambda n: f"{n % 100:05}",
    "years": lambda n: str(1000 + n),
    "long": lambda n: str(2**60 + n),
    "codes": lambda n: f"INV-{n}",
    "months": lambda n: f"{1000 + n}-11",
    "days": lambda n: f"{n % 33}/{n % 13}/{1990 + n % 41}",
    "times": lambda n: f"{np.datetime64(7919 * n, 's')}{'Z' if n % 999 else '+01:00'}",
}
ODD = ["NA", "+1", "1.", ".5", "-0", "1e5", "1e999", "inf", "nan(1)", "0x10", "007", "1,5", "x"]


def text(values):
    return pa.array(values, pa.large_string())


def column(spelling, rows, last=None):
    numbers = np.random.default_rng(0).permutation(9000)[:rows].tolist()
    return text([None, *map(SPELLINGS[spelling], numbers), last])


def decisive(tally):
    """What is left of a tally without the cells and the lengths that no decision reads."""
    lengths = tally.lengths if tally.lengths and "fraction" not in tally.traits else [0]
    return replace(
        tally,
        counts=dict(+tally.counts),
        lengths=(min(lengths), max(lengths)),
        values=tally.has_few and tally.values,
        words=tally.is_wordy or tally.words,
    )


def counted(given):
    distinct, counts = pc.value_counts(given).flatten()
    return distinct, counts.to_numpy()


def test_plain_numbers_are_tallied_as_any_text_is():
    taken = 0
    for spelling in list(SPELLINGS)[:9]:
        for last in [None, *ODD]:
            for reading in READINGS[:3]:
                given = column(spelling, 100, last)
                parsed = counting.numbers_in(given, reading)
                quick = parsed and counting.tally_of_numbers(given, parsed, reading, str)
                if quick:
                    general = counting.tally_of_each(*counted(given), reading, str)
                    assert decisive(quick[0]) == decisive(general), (spelling, last, reading)
                    taken += 1
    assert taken > 100


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("spelling", [s for s in SPELLINGS if s not in ("counts", "padded")])
def test_one_cell_of_each_shape_stands_for_the_rest(spelling, typed):
    for last in (None, "x"):
        cells_and_counts = counted(column(spelling, 2500, last))
        quick = counting.tally_of(*cells_and_counts, Reading(), str, typed=typed)
        general = counting.tally_of_each(*cells_and_counts, Reading(), str, typed=typed)
        assert decisive(quick) == decisive(general)


@pytest.mark.parametrize("reading", READINGS)
def test_a_cast_reads_only_what_the_patterns_do(reading, monkeypatch):
    def outcomes():
        for given in (text([first, odd]) for first in ("7", "2.5", "2,5") for odd in ODD):
            yield cells.spellings(given, reading)["number"].tolist()
            try:
                yield cells.parse(given, "number", reading)
            except cells.BadCell as error:
                yield error.args

    quick = list(outcomes())
    monkeypatch.setattr(numerals, "plain", lambda *_: None)
    assert quick == list(outcomes())


def test_many_cells_are_spelled_as_few_are():
    given = text([write(n) for write in SPELLINGS.values() for n in (1, 999)] + ["P3D", "2 days"])
    for cell in given.to_pylist():
        few, many = (cells.spellings(text([cell, *["a"] * n]), Reading()) for n in (1, 2**13))
        assert [s for s in few if few[s][0]] == [s for s in many if many[s][0]]


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-02-29", "0001-01-01", "9999-12-31 23:59:59.999999", "2024-01-01T10:00Z"),
        *("2024-01-01 00:30+0530", "2024-01-01T10:00:00.5-02", "2023-02-29", "2024-01-01 24:00"),
    ],
)
def test_a_time_is_read_alike_beside_one_that_does_not_exist(cell):
    assert dates.parse(text([cell]), None)[0] == dates.parse(text([cell, "2023-13-01"]), None)[0]


def test_decimals_become_the_nearest_floats():
    given = [Decimal("0"), Decimal("0.1"), None, Decimal("-123456789.123456789")]
    cleaned = cells.clean(pa.array(given, pa.decimal128(38, 18)), Reading())
    assert cleaned.to_pylist() == [0, 0.1, None, -123456789.123456789]


def stored_and_found(source, **options):
    surveyed, quality = Surveyed(source, **options), findings.Quality()
    encoder = Encoder.of(surveyed.schema(), surveyed.data, surveyed.columns, training=True)
    ((found, table),), exact = surveyed.surveys, {}
    (batch,) = read(found.part, table, surveyed.data, encoder.names)
    stored, _ = encoder.encode(batch, exact)
    quality.observe(encoder, stored, exact)
    return [values.to_numpy().tobytes() for values in stored.columns], quality.report()


@pytest.mark.parametrize("missing", [None, [7]])
@pytest.mark.parametrize("long", [0, 2**60])
@pytest.mark.parametrize("as_csv", [False, True])
def test_blocks_and_small_counts_change_nothing(as_csv, long, missing, tmp_path, monkeypatch):
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "serial": rows,
            "sevens": 7,
            "holed": np.where(rows % 3, rows % 9, np.nan),
            "offset": 1e9 + rows % 5 / 2,
            "long": long + rows % 4,
            "zero": -0.0,
            "y": rows % 2,
        }
    )
    source = write(tmp_path / "a.csv", frame.to_csv(index=False)) if as_csv else frame
    quick = stored_and_found(source, missing=missing)
    monkeypatch.setattr(blocks, "encode", lambda *_: {})
    monkeypatch.setattr(findings, "count_small", lambda _: None)
    assert quick == stored_and_found(source, missing=missing)
    assert len(quick[1][0]) >= 4


def test_small_counts_add_up_with_other_numbers_in_any_order():
    surveyed = Surveyed(pa.table({"a": np.arange(300), "y": np.arange(300) % 2}))
    encoder = Encoder.of(surveyed.schema(), surveyed.data, surveyed.columns, training=True)
    for parts in ([range(9), range(9, 200), range(200, 300)], [range(250, 300), range(250)]):
        total = findings.Quality()
        for numbers in map(pa.array, parts):
            part = findings.Quality()
            part.observe(encoder, pa.table({"0": numbers}), {0: numbers, 1: numbers})
            total.add(part)
        assert "serial number" in total.report()[0][0]
        assert total.columns[0].distinct.rows == len(total.columns[0].distinct) == 300


@pytest.mark.parametrize("coded", [False, True])
def test_categories_are_encoded_by_their_distinct_cells(coded):
    given = text(["b", "", "e\u0301", None, "\u00e9", "?"] * 20)
    given = given.dictionary_encode() if coded else given
    surveyed = Surveyed(pa.table({"x": given, "y": np.arange(120) % 2}), missing=["?"])
    ((table, _),) = surveyed.batches()
    values = table[0].combine_chunks()
    assert values.to_pylist() == ["b", None, "\u00e9", None, "\u00e9", None] * 20
    codes, vocabulary = factorise(values)
    assert (codes[:4].tolist(), vocabulary.to_pylist()) == ([0, -1, 1, -1], ["b", "\u00e9"])
    np.testing.assert_array_equal(recode(values, text(["\u00e9"]))[:3], [np.nan, np.nan, 0])


@pytest.mark.parametrize("codes", [[], [None], [127, 3, None, 3], [1, 0], [*range(128), None]])
def test_only_the_used_entries_of_a_dictionary_are_distinct_cells(codes):
    given = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), text(map(str, range(128))))
    distinct, places = texts.distinct_cells(given)
    assert len(distinct) == len(set(codes))
    assert distinct.take(places).to_pylist() == given.to_pylist()


def test_the_first_bad_row_is_named_though_cells_repeat():
    days = ["2024-01-01"] * 90 + ["2024-02-31", "2024-02-30", "2024-02-31"]
    with pytest.raises(InputError, match='row 91, column "x": "2024-02-31"'):
        encoded(pa.table({"x": days, "y": np.arange(93) % 2}))


@pytest.mark.parametrize("type", [np.float32, np.float64, np.uint8, np.int64, np.bool_])
def test_an_array_is_converted_as_its_frame_is(type):
    array = np.random.default_rng(0).integers(0, 3, (700, 101)).astype(type)
    if array.dtype.kind == "f":
        array[array == 2] = np.nan
    for view in (array, np.asfortranarray(array), array[::-2, 1::3], array[:0]):
        assert frames.to_arrow(view, "x").equals(frames.to_arrow(frames.frame_of(view), "x"))


@pytest.mark.parametrize("rows", [5, 200])
def test_a_bad_entry_of_a_dictionary_is_named_by_its_row(rows):
    codes = pa.array([1] * (rows - 1) + [0], pa.int8())
    table = pa.table({"x": pa.DictionaryArray.from_arrays(codes, [b"\xff", b"a"]), "y": codes})
    with pytest.raises(InputError, match=f'row {rows}, column "x": the bytes are not UTF-8'):
        encoded(table)


def test_a_filter_may_leave_no_row_of_a_batch_with_coded_dates():
    days = pa.array([18_000, 18_001], pa.date32()).dictionary_encode()
    assert encoded(pa.table({"x": days, "y": [0, 1]}), filter=[["y", ">", 1]])["x"] == []


def test_chunks_whose_dictionaries_hold_a_null_are_read_as_their_text():
    chunks = [pa.array(["a", "b", None] * 40), pa.array(["c", None, "a"] * 40)]
    coded = [chunk.dictionary_encode(null_encoding="encode") for chunk in chunks]
    plain, found = (
        encoded(pa.table({"c": pa.chunked_array(column), "y": [0, 1] * 120}), label="y")
        for column in (chunks, coded)
    )
    assert found == plain


def test_chunks_may_together_have_more_words_than_their_codes_can_count():
    words = [f"word {at}" for at in range(200)]
    halves = [pa.array(pd.Categorical(half)) for half in (words[:100], words[100:])]
    assert halves[0].type.index_type == pa.int8()
    assert encoded(pa.table({"c": pa.chunked_array(halves), "y": [0, 1] * 100}))["c"] == words
