"""Arrow, on blocks and threads, must give just what DuckDB gives for the whole file."""

import csv
import io
import random

import pytest

from orchestrator.errors import InputError
from orchestrator.records.workflow import Data, Source
from orchestrator.tables.readers import delimited, parts, plain_csv
from orchestrator.tables.readers.parts import Part
from tests.tables.pipeline import write

CELLS = ["1", "2.5", "", "Köln", " a b ", 'a "b"', "a,b", "a\nb", "\n", "a\n \nb", '"', "\u00a0z"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(plain_csv, "BATCH_CELLS", 500)
    monkeypatch.setattr(parts, "_READ_AT_ONCE", 37)


def text_of(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def rows(path, reading):
    batches = list(delimited.batches(Part(str(path), "csv", threads=4), reading))
    found = [list(row.values()) for batch in batches for row in batch.table.to_pylist()]
    assert batches[-1].first_row + batches[-1].table.num_rows == len(found)
    return found


def irregular(*unused):
    raise plain_csv.Irregular


@pytest.mark.parametrize("reading", [Data(label="y"), Source().used_for(predicting=True)])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_both_parsers_agree(tmp_path, monkeypatch, reading, separator, quoting):
    draw = random.Random(0)
    body = [draw.choices(CELLS, k=3) if at % 50 else ["", "", ""] for at in range(1, 600)]
    text = text_of([["one", "two", "y"], *body], delimiter=separator, quoting=quoting)
    path = write(tmp_path / "a.csv", text)
    with monkeypatch.context() as patch:
        patch.delattr(delimited, "_lenient_tables")
        found = rows(path, reading)
    monkeypatch.setattr(plain_csv, "tables", irregular)
    assert found == rows(path, reading)
    wanted = [[cell.replace("\n \n", "\n\n").strip() for cell in row] for row in body]
    assert [[cell or "" for cell in row] for row in found if any(row)] == [*filter(any, wanted)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_titles_repeated_headers_and_footers_are_left_out_of_any_block(tmp_path, encoding):
    body = [[f"Köln\n{at}", str(at)] for at in range(700)]
    tables = (text_of([["town", "y"], *body[at : at + 70]]) for at in range(0, 700, 70))
    text = "Sales\n\n" + "\ufeff".join(tables) + "700 rows\nPrinted today\n" + "\n" * 300
    path = write(tmp_path / "a.csv", text.encode(encoding))
    assert rows(path, Data(label="y", skip_footer=2, encoding=encoding)) == body


@pytest.mark.parametrize(
    ("line", "row"),
    [('5" tv,1', ['5" tv', "1"]), (' "a",1', ["a", "1"]), ("a,1,", ["a", "1"]), (" ", None)],
)
def test_a_late_liberty_neither_loses_nor_repeats_a_row(tmp_path, line, row):
    body = [[f"a\n{at}", "0"] for at in range(500)]
    path = write(tmp_path / "a.csv", f"x,y\n{text_of(body)}{line}\n{text_of(body)}")
    assert rows(path, Data(label="y")) == [*body, *filter(None, [row]), *body]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a", "line 503: it has fewer cells"),
        ('"a"b,1', "a quote that is not closed"),
        ("a" * 2_000_000, "line 503: the line is longer"),
    ],
    ids=["cells", "quote", "length"],
)
def test_a_late_fault_is_explained(tmp_path, line, message):
    body = "a,1\n" * 500
    with pytest.raises(InputError, match=message):
        rows(write(tmp_path / "a.csv", f"Sales\nx,y\n{body}{line}\n{body}"), Data(label="y"))
