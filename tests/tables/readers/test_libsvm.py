import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_matrix, csr_matrix
from sklearn.datasets import dump_svmlight_file

from orchestrator.errors import InputError
from orchestrator.tables.readers import libsvm
from orchestrator.tables.readers.frames import Joined
from orchestrator.tables.values import sparse
from tests.tables.pipeline import Surveyed, write


def read(source, schema=None, **options):
    """Each row's entries as a dict, and the other columns."""
    surveyed = Surveyed(source, label="label", **options)
    width, rows, others = (schema or surveyed.schema()).sparse, [], []
    for table, _ in surveyed.batches(schema):
        matrix = sparse.matrix_of(table[sparse.COLUMN], width)
        rows += [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in matrix]
        others += [list(row.values()) for row in table.drop_columns(sparse.COLUMN).to_pylist()]
    return rows, others


def test_lines_as_people_write_them(tmp_path):
    text = "\ufeff# header\r\n+1 7:2.5\t0:0  3:nan # note\r\n\r\n-1\r\n0.5 2:-0 4:1e-1 5:-9\r\n"
    rows, others = read(write(tmp_path / "a.svm.gz", gzip.compress(text.encode())), missing=[-9])
    assert rows == [{0: 0, 7: 2.5}, {}, {2: 0, 4: np.float32(0.1)}]
    assert not np.signbit(rows[2][2])
    assert others == [[1], [-1], [0.5]]


@given(st.lists(st.lists(st.sampled_from([0, 0, 1, -2.5]), min_size=4, max_size=4), max_size=30))
def test_a_file_in_small_blocks_equals_the_matrix(tmp_path_factory, cells):
    matrix, file = (
        csr_matrix(np.array([*cells, [0, 0, 0, 1.0]])),
        tmp_path_factory.mktemp("x") / "a.libsvm",
    )
    labels = np.arange(matrix.shape[0])
    dump_svmlight_file(matrix, labels, str(file))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(libsvm, "_BLOCK_BYTES", 40)
        assert read(file) == read(Joined(matrix, {"label": labels}))


def test_queries_inline_or_beside_the_file(tmp_path):
    big = 2**60
    inline = write(tmp_path / "inline.svm", f"1 qid:{big} 1:1\n0 qid:{big + 1} 1:2\n")
    assert read(inline)[1] == [[1, str(big)], [0, str(big + 1)]]
    for name in "ab":
        write(tmp_path / "sized" / name, "1 1:1\n0 1:2\n2 1:3\n")
        write(tmp_path / "sized" / f"{name}.query", "2\n1\n\n")
    queries = [query for _, query in read(tmp_path / "sized", format="libsvm")[1]]
    assert queries == ["0", "0", "1", "1-0", "1-0", "1-1"]
    write(tmp_path / "sized/b.query", "2\n")
    with pytest.raises(InputError, match=r"b\.query counts 2 rows, but .*b has 3"):
        read(tmp_path / "sized", format="libsvm")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:0,5", 'line 3: "2:0,5" is not index:value'),
        ("1,2 2:1", 'line 3: "1,2" is not a label'),
        ("1 2:1 5:1 2:3", "line 3: index 2 occurs twice"),
        ("1 qid:4 2:1", "line 3: some lines have a qid"),
        ("1 99999999999:1", "line 3 has 100,000,000,000 sparse features, and the limit is"),
        ("1 2:1 6:1e39", 'row 2, column "f6": the value is infinite, or too large'),
    ],
)
def test_a_bad_line_is_named(line, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "a.svm", f"0 1:1\n\n{line}\n"))


def test_later_data_is_cut_to_the_models_features(tmp_path):
    schema = Surveyed(write(tmp_path / "a.svm", "0 2:1\n"), label="label").schema()
    assert read(write(tmp_path / "b.svm", "0 1:1 9:1\n"), schema)[0] == [{1: 1}]
    with pytest.raises(InputError, match="is dense, but the model's data is sparse"):
        read(Joined(np.zeros((1, 3)), {"label": [0]}), schema)
    with pytest.raises(InputError, match="has 4 columns, not the model's 3"):
        read(Joined(csr_matrix((1, 4)), {"label": [0]}), schema)


def test_a_matrix_is_read_as_scipy_means_it_and_left_unchanged():
    repeated = coo_matrix(([1.0, 2.0, 0.0], ([0, 0, 0], [1, 1, 0])), shape=(1, 2))
    assert read(Joined(repeated, {"label": [0]}))[0] == [{0: 0, 1: 3}]
    unsorted = csr_matrix(([1.0, 2.0], [1, 0], [0, 2]))
    assert read(Joined(unsorted, {"label": [0]}))[0] == [{0: 2, 1: 1}]
    assert unsorted.indices.tolist() == [1, 0]
