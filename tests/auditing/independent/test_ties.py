"""Trees that divide their training rows just as XGBoost's do, and send other rows elsewhere."""

from dataclasses import replace

import numpy as np
import pytest

from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.compat.xgboost_versions import INSTALLED
from tests.auditing.independent.bench import Bench

pytestmark = pytest.mark.thorough

NAN, LEVELS = np.nan, [0, 1, 2, 3, 4, 5]


@pytest.fixture(params=[1, 2], ids=["scalars", "vectors"])
def outputs(request):
    return request.param


def bench_of(values, gradient, outputs=1, kinds=0):
    """A row with a gradient of 0 is out of the sample: it has a bin, and adds nothing to it."""
    if kinds and outputs > 1 and INSTALLED < (3, 4):
        pytest.skip("its vector leaves lack this")
    features = np.array(values, float).reshape(-1, len(gradient)).T
    gradient = np.outer(gradient, np.arange(outputs) + 1).squeeze()
    return Bench(features, [kinds] * features.shape[1], gradient, 2.0 * (gradient != 0))


def stump(bench, **root):
    """Return XGBoost's stump, with other values at the root."""
    tree = bench.grow(max_depth=1)
    changes = {name: getattr(tree, name).copy() for name in root}
    for name, value in root.items():
        changes[name][0] = value
    return replace(tree, **changes)


def mirrored(tree):
    names = "values", "cover"
    return replace(tree, **{name: getattr(tree, name)[[0, 2, 1]] for name in names})


def details(bench, tree, *engine, **params):
    found = bench.judge(tree, *engine, max_depth=1, **params).complaints()
    return "; ".join(f"{kind}: {detail}" for kind, _, detail in found)


def assert_refused(bench, forged, words="its rows lack"):
    honest, has_pairs = stump(bench), bench.pair[1].reshape(len(bench.features), -1)[:, 0] > 0
    rows = bench.features[has_pairs]
    assert np.array_equal(*(tree.values[tree.route(rows)] for tree in (honest, forged)))
    assert details(bench, honest) == ""
    found = details(bench, forged)
    assert (found[:6], found.count(";"), words in found) == ("split:", 0, True), found


@pytest.mark.parametrize("kinds", [0, 3, 6], ids=["number", "one-hot", "partition"])
def test_the_side_for_missing_values_where_there_were_none(kinds, outputs):
    bench = bench_of(np.array(LEVELS) % (kinds or 6), [-9, -8, 7, -9, 6, 8], outputs, kinds)
    assert_refused(bench, stump(bench, missing_left=not stump(bench).missing_left[0]))


@pytest.mark.parametrize(("missing", "taken", "other"), [(0, 2, 3), (9, 2, 4), (-9, 4, 2)])
def test_a_threshold_inside_a_gap(missing, taken, other, outputs):
    bench = bench_of([*LEVELS, NAN], [-9, -8, 0, 0, 8, 9, missing], outputs)
    assert stump(bench).threshold[0] == taken
    assert_refused(bench, stump(bench, threshold=other))


def test_a_gpu_before_3_5_takes_the_low_end_of_a_gap_for_either_side():
    bench = bench_of([*LEVELS, NAN], [-9, -8, 0, 0, 8, 9, -9])
    high, low = stump(bench), stump(bench, threshold=2)
    refused = [
        [bool(details(bench, tree, version, "cuda")) for tree in (high, low)]
        for version in ("3.4.1", "3.5.0")
    ]
    assert refused == [[True, False], [False, True]]


def test_a_threshold_outside_the_bins(outputs):
    bench = bench_of([1, 2, 3, NAN], [1, 1, 1, -9], outputs)
    top = stump(bench).threshold[0]
    assert top > 3
    for other in (np.nextafter(np.float32(3), top), np.nextafter(top, top * 2), np.inf):
        assert_refused(bench, stump(bench, threshold=other), "where its bins do not")


def test_present_and_missing_values_do_not_change_sides(outputs):
    bench, version = bench_of([1, 2, 3, NAN], [1, 1, 1, -9], outputs), "{}.{}".format(*INSTALLED)
    growth = Growth.of(version, "cpu")
    lowest = growth.outer_thresholds(np.float32([1]), np.float32([3]))[0, 0]
    forged = mirrored(stump(bench, threshold=lowest, missing_left=True))
    if growth.mirrors(outputs > 1):
        assert_refused(bench, forged)
    assert_refused(bench, mirrored(stump(bench, threshold=1, missing_left=True)), "bins do not")


@pytest.mark.parametrize("kinds", [3, 6], ids=["one-hot", "partition"])
def test_categories_that_no_row_has(kinds, outputs):
    if kinds == 3:  # missing values against the rest, by way of the first category that is absent
        bench, other = bench_of([0, 1, 2, NAN], [9, 0, 0, -9], outputs, kinds), [2]
        honest = stump(bench)
        if not Growth.of("{}.{}".format(*INSTALLED), "cpu").mirrors(outputs > 1):
            pytest.skip("its mirrored splits may differ in the last bit")
        forged = mirrored(replace(stump(bench, missing_left=False), categories={0: other}))
    else:
        bench = bench_of(LEVELS, [9, 8, 0, 0, -7, -9], outputs, kinds)
        honest = stump(bench)
        forged = replace(honest, categories={0: sorted([*honest.categories[0], 2])})
    assert list(honest.categories[0]) != list(forged.categories[0])
    assert_refused(bench, forged)


def test_the_first_of_two_equal_features(outputs):
    bench = bench_of([LEVELS, LEVELS], [-9, -8, -7, 7, 8, 9], outputs)
    second = stump(bench, feature=1)
    assert_refused(bench, second, '"f0" does as well and comes first')
    assert details(bench, second, colsample_bynode=0.5) == ""


def test_also_if_one_is_the_other_reversed_unless_a_constraint_rules_that_out():
    bench = bench_of([LEVELS, LEVELS[::-1]], [-9, -8, -7, 7, 8, 9])
    second = mirrored(stump(bench, feature=1))
    assert_refused(bench, second, '"f0" does as well and comes first')
    assert details(bench, second, monotone_constraints=[1, 0]) == ""
    assert "comes first" in details(bench, second, monotone_constraints=[-1, 0])
