import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.ingest.bins import count_missing, edges_of, extremes
from orchestrator.model.matrices import binned
from orchestrator.records.schema import Bins

values = st.floats(-1e6, 1e6, width=32).map(lambda x: x + 0.0) | st.integers(0, 3).map(float)


@pytest.mark.exactness
@given(st.lists(values, min_size=1, max_size=80), st.integers(2, 20))
def test_edges_span_the_data_and_xgboost_cuts_at_them(numbers, max_bin):
    column = np.array(numbers, np.float32)
    edges = edges_of(column[::2], column.min(), column.max(), max_bin).tolist()
    assert edges == sorted(set(edges))
    assert (edges[0], edges[-1]) == (column.min(), column.max())
    distinct = len({*column[::2], column.min(), column.max()})
    assert len(edges) == min(distinct, max_bin + 1)
    matrix = binned([column[:, None]], Bins(edges=[edges], categories=[[]]), max_bin, 1)
    assert len(edges) == 1 or matrix.get_quantile_cut()[1][1:-1].tolist() == edges[1:max_bin]


def test_a_common_value_does_not_use_up_the_bins():
    column = np.r_[np.zeros(90_000), np.linspace(1, 2, 10_000)].astype(np.float32)
    counts, _ = np.histogram(column, edges_of(column, 0, 2, 11))
    assert counts.tolist() == [90_000] + [pytest.approx(1_000, abs=2)] * 10


@given(st.lists(values | st.just(np.nan), max_size=80), st.integers(2, 20))
def test_missing_values_move_no_edge_and_few_values_are_all_edges(numbers, max_bin):
    column = np.array(numbers, np.float32)
    present = column[~np.isnan(column)]
    edges = edges_of(column, -2e6, 2e6, max_bin).tolist()
    assert edges == edges_of(present, -2e6, 2e6, max_bin).tolist()
    distinct = np.unique([*present, -2e6, 2e6])
    if len(distinct) <= max_bin:
        assert edges == distinct.tolist()


def test_extremes_and_holes_are_those_of_the_chosen_rows():
    rows = np.array([[1, np.nan, np.nan], [-9, 9, 0], [3, 2, np.nan]], np.float32)
    chosen = np.array([True, False, True])
    assert np.array(extremes(rows, chosen)).tolist() == [[1, 2, np.inf], [3, 2, -np.inf]]
    assert count_missing(rows, chosen).tolist() == [0, 1, 2]
