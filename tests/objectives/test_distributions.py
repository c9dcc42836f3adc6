import numpy as np
import scipy.special
import scipy.stats

from orchestrator.objectives.survival import distributions

POINTS = np.r_[0, np.linspace(0, 37, 1500), 10.0 ** np.linspace(-300, 300, 601)]


def each(function, points):
    return np.array([function(point) for point in points])


def test_the_mills_ratio_is_scipys_however_far_out():
    wanted = scipy.special.erfcx(POINTS / np.sqrt(2)) * np.sqrt(np.pi / 2)
    np.testing.assert_allclose(each(distributions.mills_ratio, POINTS), wanted, rtol=2e-15)
    assert distributions.mills_ratio(np.inf) == 0


def test_the_density_and_the_ratio_give_the_normal_tail():
    points = POINTS[POINTS <= 37]
    found = each(distributions.normal_density, -points) * each(distributions.mills_ratio, points)
    np.testing.assert_allclose(found, scipy.stats.norm.sf(points), rtol=1e-12)
    assert distributions.normal_density(40.0) == distributions.normal_density(np.inf) == 0


def test_the_decay_ratio_is_scipys_however_small():
    wanted = scipy.special.exprel(-POINTS)
    np.testing.assert_allclose(each(distributions.decay_ratio, POINTS), wanted, rtol=2e-15)
