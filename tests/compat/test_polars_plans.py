"""What compat/polars_plans.py assumes of the text of Polars' plans."""

import polars as pl
import pytest

from orchestrator.compat.polars_plans import is_lazy_frame, may_reorder

pytestmark = pytest.mark.contract
ROWS = pl.LazyFrame({"a": [1, 2], "x.unique(": [3, 4]})


def test_steps_that_promise_no_order_are_found():
    for frame in (
        ROWS.join(ROWS, on="a"),
        ROWS.join(ROWS, on="a", how="left"),
        ROWS.group_by("a").sum(),
        ROWS.unique(),
        ROWS.sort("a"),
        ROWS.unpivot(),
        ROWS.select(pl.all().shuffle()),
        ROWS.select(pl.all().sample(fraction=0.5)),
    ):
        assert may_reorder(frame.head(9))


def test_steps_that_keep_the_order_are_not():
    for frame in (
        ROWS.filter(pl.col("a") > 1).with_columns(b=pl.col("a") * 2).drop("a"),
        ROWS.group_by("a", maintain_order=True).sum(),
        ROWS.unique(maintain_order=True),
        pl.concat([ROWS, ROWS]),
    ):
        assert is_lazy_frame(frame)
        assert not may_reorder(frame)
    assert not is_lazy_frame(ROWS.collect())
