import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from orchestrator.errors import InputError
from orchestrator.tables.readers import frames
from tests.tables.pipeline import encoded


@pytest.mark.parametrize(
    ("column", "wanted"),
    [
        (pd.array([1, None], "Int8"), [1, None]),
        (pd.array([True, None], "boolean"), [1, None]),
        (np.array([1.5, np.nan], np.float16), [1.5, None]),
        (pd.arrays.SparseArray([0, 2]), [0, 2]),
        (pd.Categorical([3.0, None], categories=[9.0, 3.0]), ["3", None]),
        (pd.cut([1, np.nan], [0, 5]), ["(0, 5]", None]),
        (pd.PeriodIndex(["2013-01", None], freq="M"), ["2013-01", None]),
        (pd.to_datetime(["1970-01-02 06:00+06:00", None]), [1, None]),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_pandas_types(column, wanted):
    assert encoded(pd.DataFrame({"x": column, "y": [0, 1]}))["x"] == wanted


def test_the_index_is_ignored_and_names_become_text():
    frame = pd.DataFrame([[5, 0], [6, 1]], index=pd.Index([9, 9], name="row"))
    assert encoded(frame, label=1) == {"0": [5, 6], "1": [0, 1]}


def test_a_column_of_mixed_objects_matters_only_if_it_is_used():
    frame = pd.DataFrame({"notes": [1, "a"], "x": [1, 2], "y": [0, 1]})
    assert list(encoded(frame, drop="notes")) == ["x", "y"]
    with pytest.raises(InputError, match='column "notes" holds values of no single type'):
        encoded(frame)


def test_repeated_names_are_refused():
    with pytest.raises(InputError, match='the pandas frame has 2 columns called "1"'):
        encoded(pd.DataFrame([[1, 2, 3]], columns=[1, "1", "y"]))


def test_other_objects_are_refused():
    with pytest.raises(InputError, match="not a ndarray of 1 dimension"):
        frames.frame_name(np.ones(2))


def test_rows_are_counted_across_slices(monkeypatch):
    monkeypatch.setattr(frames, "BATCH_CELLS", 4)
    with pytest.raises(InputError, match=r'^the Arrow table, row 5, column "y"'):
        encoded(pa.table({"x": range(5), "y": [0, 1, 0, 1, None]}))


def test_pythons_dates_and_times_do_not_take_the_type_of_the_first():
    day, noon = datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 12)
    for values in ([day, None, noon], [noon, None, day]):
        assert noon in frames.array_of(pd.Series(values, dtype=object)).to_pylist()
    zoned = noon.replace(tzinfo=datetime.UTC)
    for values in ([noon, zoned], [zoned, noon], [day, zoned]):
        type = frames.array_of(pd.Series(values, dtype=object)).type
        assert "some times have a zone" in frames.type_problem("when", type)
