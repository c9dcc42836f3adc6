"""List and vector columns, from a source to an encoded table."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import orchestrator
from orchestrator.errors import InputError
from orchestrator.tables.readers import formats, parquet
from orchestrator.tables.surveying import survey
from orchestrator.tables.values import lists, sparse
from tests.tables.pipeline import Surveyed, encoded

SPARK = Path(__file__).parents[2] / "fixtures" / "spark"
EXPECTED = json.loads((SPARK / "expected.json").read_text())
VECTOR = pq.read_schema(next((SPARK / "dense").glob("*.parquet"))).field("features").type
WIDE = lists.WIDEST_DENSE + 1
ROWS = [[1.5, 0.0], None, [None, -2.0]]
PLAIN = {"e_0": [1.5, None, None], "e_1": [0, None, -2], "y": [0, 1, 2]}


def dense(*values):
    return {"type": 1, "size": None, "indices": None, "values": list(values)}


def thin(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


def table(rows, type=None, **others):
    return pa.table({"e": pa.array(rows, type), **others, "y": range(len(rows))})


def sparse_rows(surveyed, schema=None):
    width = (schema or surveyed.schema()).sparse
    found = pa.concat_tables(rows for rows, _ in surveyed.batches(schema))
    return found, sparse.matrix_of(found[sparse.COLUMN], width)


@pytest.mark.parametrize("name", ["assembled", "dense"])
@pytest.mark.parametrize("load", [Path, pq.read_table, pd.read_parquet, pl.read_parquet])
def test_sparks_vectors_are_what_its_to_array_gives(name, load):
    path = SPARK / name
    source = load(path / "*.parquet" if load is pl.read_parquet else path)
    found = pd.DataFrame(encoded(source, label="label", id="id", weight="weight"), dtype=float)
    found = found.sort_values("id")
    for column, length in (("features", 7), ("embedding", 3)):
        expected = np.array([row or [np.nan] * length for row in EXPECTED[column]], np.float32)
        np.testing.assert_array_equal(found.filter(like=column), expected)
    assert list(found)[:3] == ["visits", "features_0", "features_1"]


def test_the_fixture_mixes_both_forms_and_nulls():
    forms = pq.read_table(SPARK / "assembled")["features"].combine_chunks().flatten()[0]
    assert set(forms.to_pylist()) == {0, 1, None}


def test_hashed_words_stay_sparse():
    surveyed = Surveyed(SPARK / "hashed", label="label", id="id", features="counts")
    rows, matrix = sparse_rows(surveyed)
    assert matrix.shape == (120, 2**18)
    for id, row in zip(rows["1"].to_pylist(), matrix, strict=True):
        assert (
            dict(zip(map(str, row.indices), row.data, strict=True)) == EXPECTED["counts"][int(id)]
        )


@pytest.mark.parametrize(
    "type",
    [
        pa.list_(pa.float64()),
        pa.large_list(pa.float32()),
        pa.list_(pa.float16(), 2),
        pa.list_view(pa.float32()),
    ],
    ids=str,
)
def test_every_kind_of_list_is_read_from_every_source(type, tmp_path):
    whole = table([[9.0, 9.0], *ROWS], type).set_column(1, "y", [[9, 0, 1, 2]]).slice(1)
    pyarrow.feather.write_feather(whole, tmp_path / "a.arrow")
    pq.write_table(whole, tmp_path / "a.parquet", row_group_size=1)
    for source in (whole, tmp_path / "a.arrow", tmp_path / "a.parquet"):
        assert encoded(source) == PLAIN


def test_lists_in_frames_have_the_schema_of_plain_columns():
    arrays = [np.array([1.5, 0]), None, np.array([np.nan, -2])]
    for frame in (
        pd.DataFrame({"e": ROWS, "y": range(3)}),
        pd.DataFrame({"e": arrays, "y": range(3)}),
        pl.DataFrame({"e": ROWS, "y": range(3)}),
        pl.DataFrame({"e": ROWS, "y": range(3)}, {"e": pl.Array(pl.Float32, 2), "y": pl.Int8}),
    ):
        assert encoded(frame) == PLAIN
        assert Surveyed(frame).schema() == Surveyed(pa.table(PLAIN)).schema()
    flags = Surveyed(table([[True, False]])).schema()
    assert [feature.kind for feature in flags.features] == ["boolean"] * 2


@pytest.mark.thorough
@given(st.data(), st.sampled_from([3, WIDE]))
def test_the_form_of_a_row_never_matters(data, size):
    entries = st.dictionaries(
        st.sampled_from([0, 1, size - 1]), st.sampled_from([0.0, -0.0, 1e-60, 2.5, np.nan])
    )
    rows = data.draw(st.lists(entries, min_size=1, max_size=4))
    expected, vectors = np.zeros((len(rows), size), np.float32), []
    for row, full in zip(rows, expected, strict=True):
        full[list(row)] = list(row.values())
        stored = thin(size, sorted(row), [row[at] for at in sorted(row)])
        vectors.append(dense(*full.tolist()) if data.draw(st.booleans()) else stored)
    surveyed = Surveyed(table(vectors, VECTOR))
    if size == WIDE:
        _, matrix = sparse_rows(surveyed)
        np.testing.assert_array_equal(matrix.toarray(), np.nan_to_num(expected))
        assert matrix.data.all()
    else:
        found = pd.DataFrame(surveyed.values(), dtype=float).drop(columns="y")
        np.testing.assert_array_equal(found, expected)


def test_the_size_alone_decides_whether_a_vector_stays_sparse():
    assert Surveyed(table([dense(*[1.0] * WIDE)], VECTOR)).schema().sparse == WIDE
    assert Surveyed(table([thin(WIDE - 1, [], [])], VECTOR)).schema().sparse is None


def test_numbers_beside_a_wide_vector_keep_their_zeros():
    vectors = [thin(WIDE, [2, 5], [0.0, 3.0]), None]
    surveyed = Surveyed(table(vectors, VECTOR, x=[0, None], z=[[7], [0]]))
    names = [feature.name for feature in surveyed.schema().features]
    _, matrix = sparse_rows(surveyed)
    assert [{names[at]: v for at, v in zip(r.indices, r.data, strict=True)} for r in matrix] == [
        {"f5": 3, "x": 0, "z_0": 7},
        {"z_0": 0},
    ]


def test_options_name_a_whole_column_or_a_position():
    rows = table([[1, 2, 3]], x=[4])
    assert list(encoded(rows, features=["x", "e"], drop="e_1")) == ["x", "e_0", "e_2", "y"]
    assert encoded(rows, features="e_1") == {"e_1": [2], "y": [0]}
    assert list(encoded(rows, categorical="e").values())[:4] == [["1"], ["2"], ["3"], [4]]
    assert list(encoded(rows, categorical="e_1", missing=[3]).values())[:3] == [[1], ["2"], [None]]


BIG = thin(WIDE, [], [])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (table([None, [1, 2], [3]]), {}, r'a\.pq, row 3, column "e": the list has length 1, but'),
        (table([[], [1, 2]]), {}, r'row 1, column "e": the list has length 0'),
        (table([None, ["a"]]), {}, r'a\.pq, row 2, column "e": the list holds string'),
        (table([[[1]]]), {}, r'row 1, column "e": the list holds list'),
        (table([None, [0] * 50_001]), {}, r'row 2, column "e": the list has length 50,001'),
        (table([[1.0], [np.inf]]), {}, r'row 2, column "e_0": inf is not finite'),
        (table([None], pa.list_(pa.int8())), {}, "holds no number in any row"),
        (table([[1]], e_0=[1]), {}, 'would be called "e_0", as another column is'),
        (table([[1]]), {"features": ["e", "e_0"]}, 'the whole of "e" is listed too'),
        (table([[1]]), {"features": "e_0", "drop": "e"}, 'the whole of "e" is dropped'),
        (table([[1]]), {"drop": "e_1"}, 'data.drop lists "e_1", but "e" has length 1'),
        (table([[1]]), {"label": "e_0"}, 'A position of "e" can only be a feature'),
        (table([[1]]), {"label": "e"}, '"e" is of type list'),
        (table([dense(1, 2), thin(3, [], [])], VECTOR), {}, "row 2.*the vector has length 3"),
        (table([dense(1), thin(1, [1], [1])], VECTOR), {}, "row 2.*do not ascend within 0 to 0"),
        (table([thin(3, [1, 1], [1, 2])], VECTOR), {}, "do not ascend"),
        (table([thin(3, [-1], [1])], VECTOR), {}, "do not ascend"),
        (table([thin(3, [0, 1], [1])], VECTOR), {}, "one index for each value"),
        (table([dense(1), dense(1) | {"type": 2}], VECTOR), {}, "row 2.*type is 2"),
        (table([thin(2**31 - 1, [], [])], VECTOR), {}, 'row 1, column "e", has 2,147,483,647'),
        (table([BIG, thin(WIDE, [9], [1e60])], VECTOR), {}, 'row 2, column "f9".*too large'),
        (table([BIG], VECTOR, x=["a"]), {}, '"x" is a category'),
        (table([BIG], VECTOR, x=pa.array([BIG], VECTOR)), {}, '"x" is another'),
        (table([BIG], VECTOR, f3=[1]), {}, '"f3" has the name of one of the features'),
        (table([BIG], VECTOR), {"drop": "e_1"}, "taken whole"),
        (table([BIG], VECTOR), {"categorical": "e"}, "of numbers only"),
    ],
)
def test_what_cannot_be_features_is_refused(rows, options, message, tmp_path):
    pq.write_table(rows, tmp_path / "a.pq", row_group_size=1)
    with pytest.raises(InputError, match=message):
        Surveyed(tmp_path, **options).batches()


def test_files_must_agree(tmp_path):
    pq.write_table(table([None], pa.list_(pa.int8())), tmp_path / "a.pq")
    pq.write_table(table([[1, 2]]), tmp_path / "b.pq")
    assert encoded(tmp_path)["e_1"] == [None, 2]
    pq.write_table(table([[1, 2, 3]]), tmp_path / "c.pq")
    with pytest.raises(InputError, match=r'c\.pq, row 1, column "e": the list has length 3'):
        encoded(tmp_path)
    pq.write_table(table([1]), tmp_path / "c.pq")
    with pytest.raises(InputError, match=r'"e" holds lists, but not in .*c\.pq'):
        encoded(tmp_path)


def test_sparks_names_are_shown_and_must_agree(tmp_path):
    notices = []
    Surveyed(SPARK / "assembled", label="label").schema(notify=notices.append)
    assert 'features_4 "e", features_5 "shops_0"' in notices[0]
    for name in ("assembled", "reordered"):
        shutil.copytree(SPARK / name, tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match='Spark names the positions of "features" differently'):
        encoded(tmp_path, label="label")
    assert len(encoded(tmp_path, label="label", drop="features")["visits"]) == 123


@pytest.mark.parametrize("options", [{}, {"drop": "e_2"}])
def test_a_model_takes_only_the_length_that_it_was_trained_on(options):
    schema = Surveyed(table([[1, 2, 3]]), **options).schema()
    assert Surveyed(table([dense(4, 5, 6)], VECTOR)).values(schema)["e_1"] == [5]
    assert Surveyed(table([None])).values(schema)["e_1"] == [None]
    for row in ([1, 2], [1, 2, 3, 4]):
        with pytest.raises(InputError, match="features need length 3"):
            Surveyed(table([row])).values(schema)


def test_a_model_of_a_wide_vector_reads_that_column_only():
    schema = Surveyed(table([BIG], VECTOR)).schema()
    other = pa.array([thin(WIDE, [1], [1])], VECTOR)
    assert sparse_rows(Surveyed(table([BIG], VECTOR, a=other)), schema)[1].nnz == 0
    with pytest.raises(InputError, match=f"features need length {WIDE}"):
        Surveyed(table([thin(WIDE + 1, [], [])], VECTOR)).batches(schema)
    with pytest.raises(InputError, match="not a Spark vector"):
        Surveyed(table([1])).batches(schema)


def test_an_unused_column_is_not_read(tmp_path, monkeypatch):
    rows = table([["a"], []], v=pa.array([thin(2, [5], []), dense()], VECTOR), e_0=[1, 2])
    pq.write_table(rows, tmp_path / "a.pq")
    assert encoded(rows, features="e_0") == {"e_0": [1, 2], "y": [0, 1]}
    monkeypatch.setattr(survey, "stored_batches", None)
    assert encoded(tmp_path, drop=["e", "v"]) == {"e_0": [1, 2], "y": [0, 1]}


def test_batches_are_sized_by_the_cells_that_they_spread_into(tmp_path, monkeypatch):
    for module in (formats, parquet):
        monkeypatch.setattr(module, "BATCH_CELLS", 100)
    rows = table([thin(20, [], [])] * 10 + [None] * 10, VECTOR)
    pq.write_table(rows, tmp_path / "a.pq")
    for source in (rows, tmp_path):
        numbers = [found for _, found in Surveyed(source).batches()]
        assert max(map(len, numbers)) <= 5
        assert np.concatenate(numbers).tolist() == list(range(20))


def test_show_describes_positions_and_wide_vectors():
    shown = orchestrator.show(table([[20240103, 1], [20240104, 2]], x=[[1], [2]]), "y", drop="x")
    assert [c.name for c in shown.columns] == ["e_0", "e_1", "y", "x"]
    assert '"e_0" has whole numbers' in shown.warnings[0]
    shown = orchestrator.show(SPARK / "hashed", "label", features=["counts", "visits"])
    roles = {c.name: c.role for c in shown.columns if c.role != "unused"}
    assert roles == {"counts (f0 to f262143)": "feature", "label": "label", "visits": "feature"}
    entries = sum(map(len, EXPECTED["counts"]))
    assert shown.columns[0].missing == 1 - entries / (120 * 2**18)
