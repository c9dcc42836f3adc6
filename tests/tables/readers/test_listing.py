import fsspec
import pandas as pd
import pytest

from orchestrator.errors import InputError
from orchestrator.records.workflow import Data, Source
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Part
from tests.tables.pipeline import encoded, write


@pytest.fixture
def listed(tmp_path):
    """Creates files, and lists paths, in a folder that is itself hidden."""
    root = tmp_path / ".data"

    def run(files, *paths, **reading):
        for name in files:
            write(root / name, "")
        parts = list_files([str(root / path) for path in paths], Source(**reading))
        return [(part.location.removeprefix(f"{root}/"), part.format) for part in parts]

    return run


def test_files_come_once_each_in_the_order_of_their_paths(listed):
    files = ["b.csv", "a.PARQUET", "deep/c.tsv.gz"]
    assert listed(files, "deep", "b.csv", "*") == [
        ("a.PARQUET", "parquet"),
        ("b.csv", "csv"),
        ("deep/c.tsv.gz", "csv"),
    ]


@pytest.mark.parametrize("path", ["t", "t/*", "t/**/*.csv", "?"])
def test_markers_and_unfinished_output_are_not_data(listed, path):
    files = ["t/a.csv", "t/_SUCCESS", "t/.a.csv.crc", "t/_temporary/0/a.csv", "t/.old/a.csv"]
    assert listed(files, path) == [("t/a.csv", "csv")]


@pytest.mark.parametrize("path", ["_a.csv", "_*.csv"])
def test_a_hidden_name_counts_when_it_is_asked_for(listed, path):
    assert listed(["_a.csv"], path) == [("_a.csv", "csv")]


def test_a_name_that_looks_like_a_pattern_is_first_taken_as_it_stands(listed):
    assert listed(["a[1].csv", "a1.csv"], "a[1].csv") == [("a[1].csv", "csv")]


@pytest.mark.parametrize("paths", [[""], ["*"], ["a.pq", "README.md", "LICENSE"]])
def test_documents_are_not_data(listed, paths):
    assert listed(["a.pq", "README.md", "LICENSE"], *paths) == [("a.pq", "parquet")]


def test_no_table_in_a_folder_is_left_out(listed, tmp_path):
    write(tmp_path / ".data/000000_0", pd.DataFrame({"x": [1]}).to_parquet())
    write(tmp_path / ".data/notes.txt", "Sales, by town.\nAsk Ann.\n")
    write(tmp_path / ".data/info.json", '{"rows": 2}')
    assert listed(["a.pq"], "") == [("000000_0", "parquet"), ("a.pq", "parquet")]
    write(tmp_path / ".data/more.txt", "x,y\n1,2\n")
    with pytest.raises(InputError, match=r"more\.txt may be a table.*glob.*data\.format"):
        listed([], "")
    assert listed([], "*.pq") == [("a.pq", "parquet")]
    assert ("more.txt", "csv") in listed([], "", format="csv")
    released = Source().in_place_of(Source(), released=True)
    assert len(list_files([str(tmp_path / ".data")], released)) == 1


@pytest.mark.parametrize(
    "content", ["1 3:0.5\n0 1:2 4:1\n", "x\ty\n1\t2\n".encode("utf-16"), b"Obj\x01"]
)
def test_other_tables_are_told_from_prose(listed, tmp_path, content):
    write(tmp_path / ".data/more", content)
    with pytest.raises(InputError, match="more may be a table"):
        listed(["a.csv"], "")


@pytest.mark.parametrize("end", ["", "/a.csv"])
def test_folders_that_tell_listed_paths_apart_are_columns(tmp_path, end):
    folders = [write(tmp_path / f"run=7/year={n}/a.csv", "").parent for n in (1, 2)]
    paths, data = [f"{folder}{end}" for folder in folders], Data(label="y")

    def keys(paths, source):
        return [dict(part.keys) for part in list_files(paths, source)]

    assert keys(paths, data) == [{"year": "1"}, {"year": "2"}]
    assert keys(paths[:1], data) == [{}]
    assert keys(paths[:1], Source().like(data)) == [{"run": "7", "year": "1"}]
    assert keys(paths, Source().in_place_of(data, released=True)) == [{}, {}]


def test_a_file_with_no_telling_extension_is_text_unless_a_format_is_set(listed):
    assert listed(["part-0"], "") == [("part-0", "csv")]
    assert listed(["part-0"], "", format="parquet") == [("part-0", "parquet")]


@pytest.mark.parametrize("path", ["absent.csv", "*.parquet", "empty"])
def test_a_path_that_names_nothing_is_an_error_even_beside_others(listed, path):
    with pytest.raises(InputError, match="no such file, or no file in it"):
        listed(["a.csv", "empty/_SUCCESS"], "a.csv", path)


@pytest.mark.parametrize("path", ["", "/", "/*.csv"])
def test_files_found_under_a_url_can_be_opened(tmp_path, path):
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe_file(f"{folder}/a.csv", b"content")
    (part,) = list_files([folder + path], Source())
    with part.open() as file:
        assert file.read() == b"content"


def test_errors_do_not_repeat_the_secrets_of_a_url():
    with pytest.raises(InputError, match=r"^nosuch://host/a\.csv cannot be listed"):
        list_files(["nosuch://ann:secret@host/a.csv"], Source())
    with pytest.raises(InputError) as raised, Part("memory://a.csv?sig=secret", "csv").open():
        pass
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [("dataset_info.json", '{\n "title": "x"\n}'), ("data_dictionary.txt", "a, b\nc, d\n")],
)
def test_a_description_beside_a_table_is_no_table(tmp_path, name, content):
    write(tmp_path / "a.csv", "x,y\n1,2\n")
    write(tmp_path / name, content)
    assert encoded(tmp_path) == {"x": [1], "y": [2]}


@pytest.mark.parametrize(
    "content", [b"\x28\xb5\x2f\xfd\0", '{"x":{"0":1},"y":{"0":2}}', '{"x": "' + "a" * 5000]
)
def test_packed_rows_and_tables_in_json_are_not_left_out(tmp_path, content):
    write(tmp_path / "a.csv", "x,y\n1,2\n")
    write(tmp_path / "b.data", content)
    with pytest.raises(InputError, match="may be a table"):
        encoded(tmp_path)
