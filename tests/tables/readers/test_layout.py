"""Titles, footers and repeated headers, as exports and spreadsheets leave them around a table."""

import pandas as pd
import pytest

from orchestrator.errors import InputError
from orchestrator.records.workflow import Data, Source
from orchestrator.tables.readers import delimited
from orchestrator.tables.readers.parts import Part
from orchestrator.tables.surveying.survey import survey
from tests.tables.pipeline import encoded, write

NAMES = ["town", "x", "y"]
HEADER, BODY = "town,x,y\n", "Köln,1.5,1\nBonn,2.5,0\nKöln,0.5,1\nUlm,4,0\nBonn,7,1\nKöln,3,0\n"
TABLE = HEADER + BODY
ROWS = [dict(zip(NAMES, line.split(","), strict=True)) for line in BODY.splitlines()]
SEMICOLONS = TABLE.replace(",", ";")


@pytest.fixture
def rows(tmp_path):
    def read(content, reading=None, **options):
        part = Part(str(write(tmp_path / "a.csv", content)), "csv")
        batches = delimited.batches(part, reading or Data(label="y", **options))
        return [row for batch in batches for row in batch.table.to_pylist()]

    return read


SAVED = {
    "a title": "Sales\n" + TABLE,
    "titles and a gap": "Sales, by town\n# exported 2024-01-31 10:00\n\n" + TABLE,
    "padded titles": "Sales,,\n,,\n2024,,\n,,\n" + TABLE,
    "a title as wide as the table": "Sales, by town, 2024\n\n" + TABLE,
    "a comment as wide as the table": "# Sales, by town, 2024\n" + TABLE,
    "padded keys and values": "Author,Ann,\nYear,2024,\n" + TABLE,
    "commas above semicolons": "Sales, all towns, net, 2024\n" + SEMICOLONS,
    "Excel's hint": "sep=;\r\n" + SEMICOLONS,
    "a quoted hint and a title": '\ufeff"sep=|"\nSales\n' + TABLE.replace(",", "|"),
    "a padded hint": "SEP=;;\n" + SEMICOLONS,
    "a repeated header": TABLE.replace("Ulm", HEADER + "Ulm"),
    "files joined by cat": "\ufeff" + TABLE.replace("Ulm", "\ufeff" + HEADER.upper() + "Ulm"),
    "empty rows at the end": TABLE + ",,\n,,\n\n",
    "a separator after the header": "town,x,y,\n" + BODY,
    "a separator after each row": HEADER + BODY.replace("\n", ",\n"),
    "R's row names": '"town","x","y"\n'
    + "".join(f'"{at}",{line}\n' for at, line in enumerate(BODY.splitlines())),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_the_table_is_found_with_no_option(rows, content):
    assert rows(content) == ROWS


def test_a_title_above_years_or_words_or_no_header(rows):
    years = rows("Source: a bank\n\nland,2019,2020,2021\nA,3,1,2\nB,5,4,1\n")
    assert years[0] == {"land": "A", "2019": "3", "2020": "1", "2021": "2"}
    assert rows("Trees\nkind,y\nash,no\nelm,yes\n")[0] == {"kind": "ash", "y": "no"}
    assert rows("|1x3 Cross validator\n" + BODY, columns=NAMES) == ROWS
    assert rows(TABLE, columns=NAMES) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        '"unit\nprice",y\n1,2\n3,4\n',
        "0,1\n0,1\n1,0\n0,1\n1,1\n",
        "a,y\nb,n\na,y\na,y\n",
        "x,y\n\nunknown,2\n3,4\n5,6\n",
        "2019,y\n3,n\n5,y\n4,y\n1,n\n",
        "x,y\n\n1,2\n\n3,4\n",
        "400.5,401.5,402.5\n0.3,0.1,0.2\n0.5,0.1,0.4\n0.1,0.9,0.2\n",
        "0.5,0.1,y\n0.3,0.1,a\n0.5,0.1,b\n0.1,0.9,a\n",
    ],
)
def test_an_odd_header_is_still_the_header(rows, tmp_path, content):
    assert rows(content) == pd.read_csv(tmp_path / "a.csv", dtype=str).to_dict("records")


@pytest.mark.parametrize("header", ["0,1,2\n", "land,2019,2020\n"])
def test_a_repeated_header_of_numbers_is_no_row(rows, header):
    body = "5,0.5,1\n7,1.5,0\n"
    assert rows(2 * (header + body)) == rows(header + 2 * body)


def test_decimal_commas_in_every_line_are_no_separators(rows):
    body, names = "0,5;1,5;0\n2,5;3,5;1\n", ["x, m", "z, kg", "y"]
    first = dict(zip(names, ["0,5", "1,5", "0"], strict=True))
    assert rows(body, columns=names)[0] == rows(";".join(names) + "\n" + body)[0] == first


def test_rows_above_a_broken_line_are_no_titles(rows):
    with pytest.raises(InputError, match="line 5: it has fewer cells"):
        rows("Sales\n" + TABLE.replace("Köln,0.5,1", "Köln,0.5"))


def test_a_first_row_is_not_lost_as_names(rows):
    with pytest.raises(InputError, match=r"has no header.*data\.columns.*skip_rows to 0"):
        rows(BODY)
    with pytest.raises(InputError, match="has no header"):
        rows("12,7,1\n3,3,1\n40,9,0\n5,2,1\n")
    assert rows(BODY, columns=NAMES) == ROWS
    assert len(rows(BODY, skip_rows=0)) == len(ROWS) - 1


@pytest.mark.parametrize(
    ("footer", "count", "message"),
    [
        ("\n\nSum of group 1: 4711\nSum of group 2: 0\n\n", 2, "skip_footer to 2 "),
        ("(6 rows)\n\nPrinted today", 3, "skip_footer to 3 "),
        ("Source: the census,,\n,,\n", 1, "is a note.*skip_footer"),
    ],
)
def test_a_footer_is_refused_with_the_option_that_reads_it(rows, footer, count, message):
    with pytest.raises(InputError, match=message):
        rows(TABLE + footer)
    assert rows(TABLE + footer, skip_footer=count) == ROWS


@pytest.mark.parametrize("above", ["", "Sales\n", "Sales\nof today\n", "a\nb\nc\n"])
@pytest.mark.parametrize("below", ["", "6 rows\n", "Total,18.5,3\nPrinted today\n"])
@pytest.mark.parametrize("header", [HEADER, ""])
def test_counts_of_lines_from_another_table_drop_no_row(rows, above, header, below):
    data = Data(label="y", skip_rows=2, skip_footer=2, columns=None if header else NAMES)
    assert rows(above + header + BODY + below, Source().like(data)) == ROWS


@pytest.mark.parametrize(("name", "line"), [("a.jsonl", '{"x": 1}\n'), ("a.libsvm", "1 3:2\n")])
@pytest.mark.parametrize("above", ["", "Sales\n"])
def test_nor_do_they_in_other_formats(tmp_path, name, line, above):
    source = Source().like(Data(label="y", skip_rows=2))
    part = Part(str(write(tmp_path / name, above + 3 * line)), name[2:])
    assert survey(part, None, source).rows == 3


def test_a_tables_own_counts_and_a_replays_are_exact(rows):
    data = Data(label="y", skip_rows=2, skip_footer=1, columns=NAMES)
    assert rows(BODY, data) == rows(BODY, Source().in_place_of(data, False)) == ROWS[2:-1]
    assert rows(BODY, Source(skip_footer=1).like(data)) == ROWS[:-1]


def test_a_released_run_replays_with_its_repeated_header(rows):
    content, data = "kind,risk\nash,low\nkind,risk\nelm,high\n", Data(label="risk")
    assert len(rows(content, Source().in_place_of(data, released=False))) == 2
    assert len(rows(content, Source().in_place_of(data, released=True))) == 3


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        (",\nx,z\n,\n1,2\n\n,\n3,4\n,\n", [None, "1", None, "3", None]),
        ('x\n""\n1\n\n2\n""\n\n', [None, "1", None, "2", None]),
    ],
)
def test_a_prediction_gets_the_rows_of_empty_cells(rows, content, cells):
    assert [row["x"] for row in rows(content, Source().used_for(predicting=True))] == cells
    assert [row["x"] for row in rows(content)] == list(filter(None, cells))


@pytest.mark.parametrize("index", [range(4), list("abcd"), pd.date_range("2024", periods=4)])
def test_a_saved_index_needs_no_name(tmp_path, index):
    pd.DataFrame({"x": [4, 1, 9, 2], "y": [0, 1, 0, 1]}, index).to_csv(tmp_path / "a.csv")
    assert encoded(tmp_path / "a.csv") == {"x": [4, 1, 9, 2], "y": [0, 1, 0, 1]}


@pytest.mark.parametrize(("header", "name"), [("x,,y,", "Unnamed: 1"), (",x,y,", "Unnamed: 0")])
def test_other_values_with_no_name_are_not_dropped_unasked(tmp_path, header, name):
    path = write(tmp_path / "a.csv", f"{header}\n0.5,0.5,1,\n2.5,2.5,0,\n")
    with pytest.raises(InputError, match=f'has no name.*list "{name}" under'):
        encoded(path)
    assert encoded(path, features=[name]) == {name: [0.5, 2.5], "y": [1, 0]}
    assert encoded(path, drop=[name]) == encoded(path, features=["x"])
