import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.errors import InputError
from orchestrator.records.workflow import Data
from orchestrator.tables.readers import delimited, plain_csv
from orchestrator.tables.readers.parts import Part
from tests.tables.pipeline import encoded, write

PLAIN = "town,y\nKöln,1\nBonn,2\n"


def rows(path, content, **reading):
    batches = delimited.batches(Part(str(write(path, content)), "csv"), Data(label="y", **reading))
    return [row for batch in batches for row in batch.table.to_pylist()]


SPELLINGS = {
    "BOM and CRLF": ("\ufeff" + PLAIN.replace("\n", "\r\n"), {}),
    "mixed line ends": ("town,y\r\nKöln,1\rBonn,2", {}),
    "semicolons and quotes": ('"town";"y"\n"Köln";1\n"Bonn";2\n', {}),
    "tabs": (PLAIN.replace(",", "\t"), {}),
    "spaces": (PLAIN.replace(",", " "), {"separator": " "}),
    "comma and space": (PLAIN.replace(",", ", "), {}),
    "title rows": ('Sales; "2013\n\n' + PLAIN, {"skip_rows": 2}),
    "no header": ("Köln,1\nBonn,2\n", {"columns": ["town", "y"]}),
    "empty rows": ("\ntown,y\nKöln,1\n \nBonn,2\n,\n\n", {}),
    "a pandas index": (",town,y\n0,Köln,1\n1,Bonn,2\n", {}),
    "cp1252": (PLAIN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize(("content", "reading"), SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_table(tmp_path, content, reading):
    found = rows(tmp_path / "a.csv", content, **reading)
    assert found == [{"town": "Köln", "y": "1"}, {"town": "Bonn", "y": "2"}]


def test_gzip(tmp_path):
    packed = gzip.compress(PLAIN.encode())
    assert rows(tmp_path / "a.csv.gz", packed) == rows(tmp_path / "a.csv", PLAIN)
    with pytest.raises(InputError, match=r"cut\.csv\.gz cannot be read"):
        rows(tmp_path / "cut.csv.gz", packed[:-9])


def test_cells_may_hold_separators_quotes_and_line_breaks(tmp_path):
    found = rows(tmp_path / "a.csv", 'x,y\n"a,b",1\n"5"" tv",1\n"c\nd",1\n#e,1\nf;g;h,1\n')
    assert [row["x"] for row in found] == ["a,b", '5" tv', "c\nd", "#e", "f;g;h"]


@pytest.mark.parametrize(
    ("content", "reading", "message"),
    [
        ("x,y\n1,1\n2\n3,1\n", {}, "a.csv, line 3: it has fewer cells than the 2"),
        ("title\nx,y\n1,1\n2,1,1\n3,1\n", {"skip_rows": 1}, "a.csv, line 4: it has more cells"),
        ("title\n\nx,y\n1,1\n2,1\n", {"skip_rows": 0}, "data.skip_rows"),
        ('x,y\n"a,1\nb,1\nc,1\n', {}, "quote"),
        (PLAIN.encode("cp1252"), {}, "a.csv is not utf-8 text. Set data.encoding"),
        (PLAIN, {"encoding": "klingon"}, "unknown encoding"),
        (PLAIN, {"columns": ["y"]}, "has 2 columns, but data.columns names 1"),
        ("0,0,1\n1,0,1\n", {}, '2 columns called "0". Rename them, or set data.columns'),
    ],
)
def test_a_broken_file_is_explained(tmp_path, content, reading, message):
    with pytest.raises(InputError) as raised:
        rows(tmp_path / "a.csv", content, **reading)
    assert message in str(raised.value)


def test_kinds_and_row_numbers_span_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(plain_csv, "BATCH_CELLS", 512)
    start = "x,y\n" + "1,0\n" * 5000
    assert encoded(write(tmp_path / "a.csv", start + "0.5,1\n"))["x"][-2:] == [1, 0.5]
    with pytest.raises(InputError, match='row 5001, column "x": "oops"'):
        encoded(write(tmp_path / "a.csv", start + "oops,1\n"))
    with pytest.raises(InputError, match='row 5001, column "y"'):
        encoded(write(tmp_path / "a.csv", start + "1,\n"))


def test_threads_read_their_own_files_at_once(tmp_path):
    def total(at):
        found = rows(tmp_path / f"{at}.csv", "x,y\n" + f"{at},0\n" * 3000)
        return sum(int(row["x"]) for row in found)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(8))) == [3000 * at for at in range(8)]
