"""What compat/dask_graphs.py and the cutting of lazy tables assume of Dask's graphs."""

import dask.array
import dask.dataframe
import pandas as pd
import pytest

from orchestrator.compat.dask_graphs import empty_like
from orchestrator.compat.dask_graphs import unordered_steps as steps

pytestmark = pytest.mark.contract
FRAME = pd.DataFrame({"x": [1.5, 2.5] * 4, "kind": pd.Categorical(["a", "b"] * 4)})


def test_a_lazy_table_keeps_an_empty_copy_of_itself_in_meta():
    empty = empty_like(dask.dataframe.from_pandas(FRAME))
    pd.testing.assert_frame_equal(empty, FRAME.iloc[:0], check_index_type=False)
    assert empty_like(FRAME) is FRAME


@pytest.mark.parametrize("method", ["p2p", "disk"])
def test_a_shuffle_waits_at_a_barrier_and_unoptimised_selections_share_it(method):
    table = dask.dataframe.from_pandas(FRAME, npartitions=4).shuffle("x", shuffle_method=method)
    assert steps(table[["x"]]) == steps(table["kind"]) != set()


def test_steps_that_keep_the_order_are_not_named():
    table = dask.dataframe.from_pandas(FRAME, npartitions=4)
    assert not steps(table.shuffle("x", shuffle_method="tasks"))
    assert not steps(dask.array.ones((8, 8), chunks=(8, 1)).rechunk((1, 8), method="p2p"))
