import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from orchestrator.exact import order
from orchestrator.exact.order import weighted_quantiles
from tests.exact.ranks import on_ranks

floats = st.floats(width=32, allow_nan=False, allow_infinity=False)
weighted = st.tuples(floats | st.sampled_from([-1.0, -0.0, 0.0, 1.0]), st.integers(0, 5))


@given(st.lists(weighted, min_size=1).filter(lambda rows: any(w for _, w in rows)), st.data())
def test_the_weighted_median_is_the_lower_median_of_the_repeated_values(rows, data):
    repeated = sorted(value for value, weight in rows for _ in range(weight))
    shares = np.split(np.array(rows, np.float32), [data.draw(st.integers(0, len(rows)))])
    found = on_ranks(
        2, lambda rank, allreduce: weighted_quantiles(*shares[rank].T, [0.5], allreduce)[0]
    )
    assert found == [repeated[(len(repeated) - 1) // 2]] * 2


@given(st.lists(weighted, min_size=1).filter(lambda rows: any(w for _, w in rows)), st.data())
def test_weighted_quantiles_are_numpys_of_the_repeated_values(rows, data):
    repeated, levels = [value for value, weight in rows for _ in range(weight)], [0, 0.125, 0.75, 1]
    parts = np.split(np.array(rows, np.float32), [data.draw(st.integers(0, len(rows)))])
    found = on_ranks(2, lambda rank, add: weighted_quantiles(*parts[rank].T, levels, add))
    assert found == [np.quantile(repeated, levels, method="inverted_cdf").tolist()] * 2


@pytest.mark.parametrize("window", [100, 2**20])
def test_each_rows_standing_is_its_rank_among_all_ranks_rows(window, monkeypatch):
    monkeypatch.setattr(order, "WINDOW", window)
    scores = np.random.default_rng(2).normal(size=3000).round(2).astype(np.float32)
    shares = np.split(scores, [0, 1, 700, 700])

    def standing(rank, allreduce):
        return order.standings(shares[rank], [np.ones(len(shares[rank]))], allreduce, rank, 5)

    (above,), (tied,) = np.concatenate(on_ranks(5, standing), axis=2)
    assert (above + 1).tolist() == rankdata(-scores, "min").tolist()
    assert (above + tied).tolist() == rankdata(-scores, "max").tolist()


@pytest.mark.parametrize("window", [100, order.WINDOW])
@pytest.mark.parametrize("sizes", [[0], [700], [0, 0], [900, 0, 1, 400]])
def test_places_are_those_of_one_sorted_array(sizes, window, monkeypatch):
    monkeypatch.setattr(order, "WINDOW", window)
    random = np.random.default_rng(0)
    pool = np.r_[0, 2**32 - 1, random.integers(0, 2**32, 500)]
    keys = [np.sort(random.choice(pool, size)) for size in sizes]
    probes = np.sort(np.r_[pool, pool[2:] + 1])
    found = on_ranks(
        len(sizes), lambda rank, add: order.find_places(keys[rank], probes, add, rank, len(sizes))
    )
    everyone = np.concatenate(keys)
    positions = np.concatenate([each.positions for each in found])
    assert positions.tolist() == np.argsort(np.argsort(everyone, kind="stable")).tolist()
    for each in found:
        assert (each.count, each.distinct) == (len(everyone), len(set(everyone)))
        assert each.below.tolist() == np.searchsorted(np.sort(everyone), probes).tolist()
        assert each.distinct_below.tolist() == np.searchsorted(np.unique(everyone), probes).tolist()


@pytest.mark.parametrize("top", [1, 7, 2**24, 2**32])
def test_the_stable_order_is_numpys(top):
    keys = np.random.default_rng(0).integers(top, size=20_000, dtype=np.uint32)
    np.testing.assert_array_equal(order.stable_order(keys), np.argsort(keys, kind="stable"))
