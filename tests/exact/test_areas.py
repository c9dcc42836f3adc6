import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from orchestrator.exact import areas, order
from orchestrator.exact.areas import curve_areas
from orchestrator.exact.grid import on_grid
from tests.exact.ranks import identity_allreduce, on_ranks


def scored_rows(decimals):
    """Scores, labels and weights."""
    random = np.random.default_rng(decimals)
    labels = random.random(3000) < 0.3
    scores = (random.normal(size=3000) + labels).round(decimals)
    weights = random.exponential(size=3000) * (random.random(3000) < 0.9)
    return np.column_stack([scores, labels, weights]).astype(np.float32)


def measured(rows, weighted, allreduce=identity_allreduce, rank=0, ranks=1, spread=map):
    scores, truth, weight = np.float32(rows).T
    return curve_areas(scores, truth, weight if weighted else None, allreduce, rank, ranks, spread)


def by_definition(rows, weighted):
    """The areas that manifests record, with each rounding in its place."""
    scores, truth, weight = rows.T
    which = np.unique(-scores, return_inverse=True)[1]
    sides = (weight * side if weighted else side for side in (truth, 1 - truth))
    hit, alarm = (np.bincount(which, on_grid(side, identity_allreduce)) for side in sides)
    true, false, some = np.cumsum(hit), np.cumsum(alarm), hit > 0
    both = true[-1] * false[-1]
    return (
        math.fsum(alarm * (true - hit / 2)) / both,
        math.fsum(hit[some] * (true[some] / (true + false)[some])) / true[-1],
        true[-1],
        np.abs(true * false[-1] - false * true[-1]).max() / both,
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 2, 7], ids=["many ties", "some ties", "no ties"])
def test_the_areas_agree_with_scikit_learn(decimals, weighted):
    rows = scored_rows(decimals)
    scores, labels, weights = rows.T.astype(np.float64)
    weights = weights if weighted else np.ones(len(rows))
    wanted = (
        roc_auc_score(labels, scores, sample_weight=weights),
        average_precision_score(labels, scores, sample_weight=weights),
        weights[labels == 1].sum(),
        np.abs(np.subtract(*roc_curve(labels, scores, sample_weight=weights)[:2])).max(),
    )
    assert measured(rows, weighted) == pytest.approx(wanted, rel=1e-10)


@pytest.mark.exactness
@pytest.mark.parametrize("size", [100, 2**20])
@pytest.mark.parametrize("cuts", [[], [1500], [0, 1, 700, 700]], ids=["one", "halves", "empty"])
@pytest.mark.parametrize("kind", ["plain", "weighted", "one unsure label"])
@pytest.mark.parametrize("decimals", [0, 2, 7])
def test_the_areas_have_the_same_bits_on_any_ranks(decimals, kind, cuts, size, monkeypatch):
    monkeypatch.setattr(order, "WINDOW", size)
    monkeypatch.setattr(areas, "_PART_ROWS", size // 3)
    rows, weighted = scored_rows(decimals), kind == "weighted"
    rows[:6, 0] = np.inf, -np.inf, 1e-45, -1e-45, 3e38, -3e38
    if kind == "one unsure label":
        rows[7, 1] = 0.3
    shares = np.split(np.random.default_rng(1).permutation(rows), cuts)
    ranks = len(shares)
    with ThreadPoolExecutor(2) as pool:
        found = on_ranks(
            ranks, lambda rank, add: measured(shares[rank], weighted, add, rank, ranks, pool.map)
        )
    assert found == [by_definition(rows, weighted)] * ranks


@pytest.mark.exactness
@pytest.mark.parametrize("size", [7, 500, 2**16])
@pytest.mark.parametrize("shift", [-50, 0, 50])
@pytest.mark.parametrize("decimals", [-9, 0, 2, 7])
def test_counting_pairs_gives_the_same_bits(decimals, shift, size, monkeypatch):
    monkeypatch.setattr(areas, "_PART_ROWS", size)
    rows = scored_rows(7)
    rows[:, 0] = rows[:, 0].round(decimals) + shift
    rows[:8, 0] = np.inf, -np.inf, 1e-45, -1e-45, 3e38, -3e38, 0.0, -0.0
    scores, truth, _ = rows.T
    with ThreadPoolExecutor(2) as pool:
        for spread in (map, pool.map):
            found = curve_areas(scores, truth, None, identity_allreduce, 0, 1, spread, True)
            assert (found.roc, found.positives) == by_definition(rows, False)[::2]


@pytest.mark.parametrize("labels", [[], [0, 0], [1, 1]])
def test_without_a_pair_to_count_the_area_is_undefined(labels):
    truth = np.float32(labels)
    assert math.isnan(curve_areas(truth, truth, None, identity_allreduce, 0, 1, roc_only=True).roc)


@pytest.mark.parametrize("shift", [-50, 50])
def test_scores_of_one_sign(shift):
    rows = scored_rows(2) + np.float32([shift, 0, 0])
    assert measured(rows, False) == by_definition(rows, False)


def test_ranks_that_hold_one_class_each_still_give_the_area():
    shares = [[[0.9, 1, 1], [0.2, 1, 1]], [[0.5, 0, 1], [0.1, 0, 1]]]
    found = on_ranks(2, lambda rank, add: measured(shares[rank], False, add, rank, 2).roc)
    assert found == [0.75, 0.75]


def test_the_two_zeros_are_one_score():
    assert measured([[0.0, 1, 1], [-0.0, 0, 1]], False) == (0.5, 0.5, 1, 0)


@pytest.mark.parametrize("rows", [0, 3])
def test_without_positives_the_areas_are_undefined(rows):
    roc, precision, positives, ks = measured(np.tile([1, 0, 1], (rows, 1)), False)
    assert math.isnan(roc)
    assert math.isnan(ks)
    assert math.isnan(precision)
    assert positives == 0
