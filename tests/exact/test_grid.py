import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.exact.grid import EXPONENTS, count_exponents, on_grid, quantum, snap
from tests.exact.ranks import identity_allreduce, on_ranks

pytestmark = pytest.mark.exactness
floats = st.floats(width=32, allow_nan=False, allow_infinity=False)
arrays = st.lists(floats, max_size=40).map(lambda values: np.array(values, np.float32))
sizes = st.integers(1, 2**40)


def exactly(values):
    return [Fraction(value) for value in values.tolist()]


@given(arrays)
def test_the_spacing_is_a_power_of_two_that_is_fine_but_not_too_fine(values):
    spacing = quantum(count_exponents(values))
    total = sum(exactly(np.abs(values)))
    assert math.frexp(spacing)[0] == 0.5
    assert total <= 2**52 * spacing
    assert spacing == 2.0**-126 or 2**50 * spacing < total


@given(st.dictionaries(st.integers(0, 254), st.integers(0, 40).map(lambda n: 2**n) | sizes))
@example({})
@example({200: 2, 201: 1})
@example({0: 1, 254: 2**40})
def test_the_spacing_is_that_of_the_bound_in_whole_numbers(held):
    counts = np.zeros(EXPONENTS, np.int64)
    counts[list(held)] = list(held.values())
    bound = sum(count << exponent for exponent, count in held.items())
    assert quantum(counts) == 2.0 ** max((bound - 1).bit_length() - 126 - 52, -126)


@given(arrays)
def test_each_value_goes_to_the_nearest_multiple(values):
    spacing = Fraction(quantum(count_exponents(values)))
    snapped = snap(values, float(spacing))
    assert snapped.dtype == np.float32
    assert exactly(snapped) == [round(value / spacing) * spacing for value in exactly(values)]


@given(arrays, st.data())
def test_every_partial_sum_is_exact_in_any_order(values, data):
    running, wanted = 0.0, Fraction(0)
    for value in data.draw(st.permutations(on_grid(values, identity_allreduce).tolist())):
        running, wanted = running + value, wanted + Fraction(value)
        assert running == wanted


def test_the_grid_mends_sums_that_drift_without_it():
    random = np.random.default_rng(0)
    values = (random.lognormal(0, 8, 50_000) * random.choice([-1, 1], 50_000)).astype(np.float32)

    def sums_of(values):
        return {np.cumsum(random.permutation(values), dtype=np.float64)[-1] for _ in range(5)}

    assert len(sums_of(values)) > 1
    assert len(sums_of(on_grid(values, identity_allreduce))) == 1


def test_all_ranks_use_the_grid_of_the_whole():
    values = np.array([1e12, 0.1, 1e-9, -3.3], np.float32)
    shares = np.split(values, [1, 1])
    found = on_ranks(3, lambda rank, allreduce: on_grid(shares[rank], allreduce))
    np.testing.assert_array_equal(np.concatenate(found), on_grid(values, identity_allreduce))
    assert found[2][1] == 0


def test_values_that_are_not_finite_are_counted_apart():
    counts = count_exponents(np.array([1, np.inf, -np.inf, np.nan], np.float32))
    assert counts[-1] == 3
    assert quantum(counts) == quantum(count_exponents(np.ones(1, np.float32)))
