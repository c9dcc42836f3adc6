import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from orchestrator.exact import order
from orchestrator.exact.arrays import identity_allreduce
from orchestrator.exact.order import curve_areas, weighted_quantiles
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


def scored_rows(decimals):
    random = np.random.default_rng(decimals)
    labels = random.random(3000) < 0.3
    scores = (random.normal(size=3000) + labels).round(decimals)
    weights = random.exponential(size=3000) * (random.random(3000) < 0.9)
    return np.column_stack([scores, weights * labels, weights * ~labels]).astype(np.float32)


@pytest.mark.parametrize("decimals", [0, 2, 7], ids=["many ties", "some ties", "no ties"])
def test_the_areas_agree_with_scikit_learn(decimals):
    scores, positive, negative = scored_rows(decimals).T
    labels, weights = positive > 0, (positive + negative).astype(np.float64)
    wanted = (
        roc_auc_score(labels, scores, sample_weight=weights),
        average_precision_score(labels, scores, sample_weight=weights),
        weights[labels].sum(),
        np.abs(np.subtract(*roc_curve(labels, scores, sample_weight=weights)[:2])).max(),
    )
    found = curve_areas(scores, positive, negative, identity_allreduce, 0, 1)
    assert found == pytest.approx(wanted, rel=1e-10)


@pytest.mark.exactness
@pytest.mark.parametrize("window", [100, 2**20])
@pytest.mark.parametrize("cuts", [[1500], [0, 1, 700, 700]], ids=["halves", "with empty ranks"])
@pytest.mark.parametrize("decimals", [1, 7])
def test_the_areas_have_the_same_bits_on_any_ranks(decimals, cuts, window, monkeypatch):
    monkeypatch.setattr(order, "WINDOW", window)
    rows = scored_rows(decimals)
    shares = np.split(np.random.default_rng(1).permutation(rows), cuts)
    ranks = len(shares)
    found = on_ranks(
        ranks, lambda rank, allreduce: curve_areas(*shares[rank].T, allreduce, rank, ranks)
    )
    assert found == [curve_areas(*rows.T, identity_allreduce, 0, 1)] * ranks


@pytest.mark.parametrize("window", [100, 2**20])
def test_each_rows_standing_is_its_rank_among_all_ranks_rows(window, monkeypatch):
    monkeypatch.setattr(order, "WINDOW", window)
    scores = scored_rows(2)[:, 0]
    shares = np.split(scores, [0, 1, 700, 700])

    def standing(rank, allreduce):
        return order.standings(shares[rank], [np.ones(len(shares[rank]))], allreduce, rank, 5)

    (above,), (tied,) = np.concatenate(on_ranks(5, standing), axis=2)
    assert (above + 1).tolist() == rankdata(-scores, "min").tolist()
    assert (above + tied).tolist() == rankdata(-scores, "max").tolist()


def test_ranks_that_hold_one_class_each_still_give_the_area():
    shares = np.array([[[0.9, 1, 0], [0.2, 1, 0]], [[0.5, 0, 1], [0.1, 0, 1]]], np.float32)
    found = on_ranks(2, lambda rank, allreduce: curve_areas(*shares[rank].T, allreduce, rank, 2)[0])
    assert found == [0.75, 0.75]


def test_the_two_zeros_are_one_score():
    rows = np.array([[0.0, 1, 0], [-0.0, 0, 1]], np.float32)
    assert curve_areas(*rows.T, identity_allreduce, 0, 1) == (0.5, 0.5, 1, 0)


@pytest.mark.parametrize("rows", [0, 3])
def test_without_positives_the_areas_are_undefined(rows):
    ones = np.ones(rows, np.float32)
    roc, precision, positives, ks = curve_areas(ones, 0 * ones, ones, identity_allreduce, 0, 1)
    assert math.isnan(roc)
    assert math.isnan(ks)
    assert math.isnan(precision)
    assert positives == 0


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
