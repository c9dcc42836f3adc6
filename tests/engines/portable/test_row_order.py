import numpy as np
import pytest
import xgboost

from orchestrator.engines.portable.row_order import Pilot
from orchestrator.exact.order import stable_order
from orchestrator.ingest.shards import Rows

ROWS = 3_001


def pilot(features, label, levels=(), holes=False):
    """The first features are categories, with so many `levels`."""
    rows = Rows(features, np.arange(len(label), dtype=np.uint64), np.float32(label))
    categories = [["word"] * count for count in (*levels, *[0] * features.shape[1])]
    return Pilot(rows, categories[: features.shape[1]], 1, holes=holes)


@pytest.fixture
def features():
    return np.random.default_rng(0).normal(size=(ROWS, 9)).astype(np.float32)


def test_one_feature_is_cut_into_sixteenths_with_the_missing_in_the_lowest(features):
    values = features[:, :1]
    found = pilot(values, values[:, 0])
    cuts = np.quantile(values, np.arange(1, 16) / 16, method="inverted_cdf")
    np.testing.assert_array_equal(found.keys(values), np.searchsorted(cuts, values[:, 0]))
    assert list(found.keys(np.float32([[np.nan], [-np.inf], [np.inf]]))) == [0, 0, 15]


def test_neighbours_share_the_leaves_of_a_real_model(features):
    label = features[:, 2] + np.sin(2 * features[:, 7])
    matrix = xgboost.DMatrix(features, label)
    booster = xgboost.train({"max_depth": 4, "nthread": 1}, matrix, 5)
    leaves = booster.predict(matrix, pred_leaf=True)
    ordered = leaves[stable_order(pilot(features, label).keys(features))]
    assert (ordered[1:] == ordered[:-1]).mean() > 0.75
    assert (leaves[1:] == leaves[:-1]).mean() < 0.25


def test_categories_are_ordered_by_their_effects(features):
    random = np.random.default_rng(1)
    codes, effects = random.integers(41, size=ROWS), random.permutation(np.arange(41) % 2)
    features[:, 0] = np.where(codes < 40, codes, np.nan)
    order = stable_order(pilot(features, effects[codes], [45]).keys(features))
    assert np.count_nonzero(np.diff(effects[codes][order])) == 1


@pytest.mark.parametrize("usual", [0, 1])
def test_a_value_that_nearly_all_rows_have_is_parted_from_the_rest(usual, features):
    flag = features[:, 3] = np.where(features[:, 0] < 2, usual, 1 - usual)
    features[:, 0] = 0
    order = stable_order(pilot(features, flag).keys(features))
    assert np.count_nonzero(np.diff(flag[order])) == 1


def test_rows_that_lack_the_same_values_lie_together_if_the_matrix_has_holes(features):
    features[:, 5:7][features[:, 5:7] > 1] = np.nan
    patterns = np.isnan(features[:, 5:7]) @ [1, 2]

    def changes(holes):
        keys = pilot(features, features[:, 0], holes=holes).keys(features)
        return np.count_nonzero(np.diff(patterns[stable_order(keys)]))

    assert changes(True) == 3
    assert changes(False) > 100


@pytest.mark.parametrize("what", ["label", "features", "missing"])
def test_with_nothing_to_learn_the_rows_stay_in_their_order(what, features):
    label = np.zeros(ROWS) if what == "label" else features[:, 0].copy()
    features[:] = {"label": features, "features": 1, "missing": np.nan}[what]
    assert not pilot(features, label).keys(features).any()


def test_labels_of_any_size_and_shape_are_taken(features):
    label = np.stack([np.where(features[:, 4] > 0, np.inf, -3e38), features[:, 0]], axis=1)
    keys = pilot(features, label).keys(features)
    assert keys[features[:, 4] > 0.1].min() > keys[features[:, 4] < -0.1].max()
