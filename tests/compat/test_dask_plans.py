"""What compat/dask_plans.py assumes of Dask's expressions."""

import dask.dataframe
import pandas as pd
import pytest

from orchestrator import InputError
from orchestrator.compat.dask_graphs import unordered_steps
from orchestrator.compat.dask_plans import optimised, with_splits_checked

pytestmark = pytest.mark.contract
TABLE = dask.dataframe.from_pandas(pd.DataFrame({name: range(8) for name in "xyz"}), npartitions=4)


def test_optimised_selections_share_a_shuffle():
    table = TABLE.sample(frac=0.9).shuffle("x", shuffle_method="disk")
    X, y = optimised([table[["x"]], table.y])
    assert unordered_steps(X) == unordered_steps(y) != set()


def test_a_split_with_no_seed_repeats_unless_the_optimiser_copies_it():
    kept, copied = (table.random_split([0.5, 0.5]) for table in (TABLE, TABLE[["x"]]))
    for parts in (kept[:1], copied):
        assert len(with_splits_checked(parts, [optimised([p])[0] for p in parts])) == len(parts)
    with pytest.raises(InputError, match="random_state"):
        with_splits_checked(copied[:1], optimised(copied[:1]))
