"""What compat/dask_plans.py assumes of Dask's expressions."""

import dask.dataframe
import pandas as pd
import pytest

from orchestrator.compat.dask_graphs import unordered_steps
from orchestrator.compat.dask_plans import optimised, splits_anew

pytestmark = pytest.mark.contract
TABLE = dask.dataframe.from_pandas(pd.DataFrame({name: range(8) for name in "xyz"}), npartitions=4)


def test_optimised_selections_share_a_shuffle():
    table = TABLE.sample(frac=0.9).shuffle("x", shuffle_method="disk")
    X, y = optimised([table[["x"]], table.y])
    assert unordered_steps(X) == unordered_steps(y) != set()


def test_a_split_with_no_seed_repeats_unless_the_optimiser_copies_it():
    for table, copied in ((TABLE, False), (TABLE[["x"]], True)):
        parts = table.random_split([0.5, 0.5])
        plans = [optimised([part])[0] for part in parts]
        assert splits_anew(parts[:1], plans[:1]) == copied
        assert not splits_anew(parts, plans)
