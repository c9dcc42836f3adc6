import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator.errors import InputError
from tests.tables.pipeline import Surveyed, encoded, write


def column(path, cells, **options):
    return Surveyed(write(path, "x;y\n" + "".join(f"{cell};1\n" for cell in cells)), **options)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "-2.5e3", ".5", "NA", "-nan", ""], "number"),
        (["True", "false", "null"], "boolean"),
        (["2013-01-01", "2013-01-01T05:00", "NaT"], "time"),
        (["2013-01-01T05:00Z", "2013-01-01 05:00:00 UTC", "NaT"], "time"),
        (["a", "b", "7"], "category"),
        (["", "NA"], "number"),
    ],
)
def test_the_kind_of_a_text_column(tmp_path, cells, kind):
    assert column(tmp_path / "a.csv", cells).columns.kind("x") == kind


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "n.a.", "3"], 'row 3, column "x": "n.a." is not a number, though 75% of'),
        (["1.5", "1.234,50"], 'row 2, column "x": "1.234,50" has a decimal comma, but "1.5"'),
        (["1,500", "2,500"], "Set data.decimal"),
        (["$5", "$6"], '"$5" is a number in a spelling that is not read'),
        (["01/02/2013"], "no cell tells the order of its parts. Set data.date_format to"),
        (["2013-01-01", "2013-01-02", "soon"], '"soon" is not a date, though'),
    ],
)
def test_a_doubtful_column_is_refused_until_it_is_called_categorical(tmp_path, cells, message):
    with pytest.raises(InputError, match=r"a\.csv, row \d, .*data\.categorical") as raised:
        column(tmp_path / "a.csv", cells).schema()
    assert message in str(raised.value)
    assert column(tmp_path / "a.csv", cells, categorical="x").values()["x"] == cells


def test_whole_then_fractional_then_empty_text_files_agree(tmp_path):
    for name, cell in zip("abc", ["1", "2.5", ""], strict=True):
        write(tmp_path / f"{name}.csv", f"x,y\n{cell},1\n")
    assert encoded(tmp_path)["x"] == [1, 2.5, None]


@pytest.mark.parametrize("empty", [pa.null(), pa.string(), pa.float64(), pa.timestamp("ns")])
def test_whole_then_fractional_then_empty_parquet_files_agree(tmp_path, empty):
    files = {"a": ([1], pa.nulls(1, empty)), "b": ([2.5], ["p"]), "c": (pa.nulls(1, empty), ["q"])}
    for name, (number, text) in files.items():
        pq.write_table(pa.table({"x": number, "t": text, "y": [1]}), tmp_path / f"{name}.pq")
    assert encoded(tmp_path) == {"x": [1, 2.5, None], "t": [None, "p", "q"], "y": [1, 1, 1]}


def test_the_kind_does_not_come_from_the_first_file_alone(tmp_path):
    write(tmp_path / "a.csv", "x,y\n07,1\n")
    write(tmp_path / "b.csv", "x,y\nA,1\nB,1\n")
    assert encoded(tmp_path)["x"] == ["07", "A", "B"]


def test_files_of_conflicting_types_are_both_named(tmp_path):
    pq.write_table(pa.table({"x": [1], "y": [1]}), tmp_path / "a.pq")
    pq.write_table(pa.table({"x": ["p"], "y": [1]}), tmp_path / "b.pq")
    with pytest.raises(InputError, match=r"a number in .*a\.pq but a category in .*b\.pq"):
        encoded(tmp_path)
    assert encoded(tmp_path, categorical="x")["x"] == ["1", "p"]


def test_columns_are_matched_by_name_and_files_without_rows_are_passed_over(tmp_path):
    write(tmp_path / "a.csv", "")
    write(tmp_path / "b.csv", "other\n")
    write(tmp_path / "c.csv", "q,p,y\n1,2,3\n")
    pq.write_table(pa.table({"y": [6], "p": [5], "q": [4]}), tmp_path / "d.pq")
    pq.write_table(pa.table({"other": pa.nulls(0)}), tmp_path / "e.pq")
    assert list(encoded(tmp_path).items()) == [("q", [1, 4]), ("p", [2, 5]), ("y", [3, 6])]


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        ("x,later\n1,1\n", 'Did you mean "later"?'),
        ("x late\n1 1\n", 'It was read as the one column "x late": set data.separator'),
        ("5,0\n1,1\n", "set data.columns"),
        ("", "It is empty."),
    ],
)
def test_an_absent_column_comes_with_a_hint(tmp_path, content, hint):
    with pytest.raises(InputError, match=r'a\.csv has no column "late" \(data\.label\)') as raised:
        encoded(write(tmp_path / "a.csv", content), label="late")
    assert hint in str(raised.value)


def test_a_survey_records_the_files_rows(tmp_path):
    ((found, _),) = column(tmp_path / "a.csv", "123").surveys
    assert found.rows == 3


@pytest.mark.parametrize(
    ("cells", "type"),
    [(["1", "-2", ""], pa.int64()), (["007"], pa.large_string()), ([2**64], pa.large_string())],
)
def test_the_natural_type_loses_nothing(tmp_path, cells, type):
    assert column(tmp_path / "a.csv", cells).columns.natural_type("x") == type
