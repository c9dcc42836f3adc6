import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.exact.sums import tally, totals, totals_by, value
from tests.exact.ranks import on_ranks

pytestmark = pytest.mark.exactness
LARGEST = np.finfo(np.float64).max
terms = st.lists(st.floats(-1e306, 1e306), max_size=40)


@given(terms, st.data())
def test_a_sum_is_correctly_rounded_in_any_order_and_partition(terms, data):
    shuffled = np.array(data.draw(st.permutations(terms)))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(terms)), max_size=4)))
    assert value(sum(map(tally, np.split(shuffled, cuts)))) == float(sum(map(Fraction, terms)))


@pytest.mark.parametrize("exponent", range(-1074, 1024, 31))
def test_a_small_term_survives_beside_huge_ones(exponent):
    small = -math.ldexp(1 + 2**-52, exponent)
    assert value(tally(np.array([LARGEST, LARGEST, small, -LARGEST, -LARGEST]))) == small


def test_many_terms_carry_between_digits():
    terms = np.random.default_rng(0).lognormal(0, 20, 200_000) * np.tile([1, -1], 100_000)
    assert value(tally(terms)) == math.fsum(terms)


def test_float32_terms_of_any_shape_are_added_as_they_are():
    terms = np.full((3, 4), 0.1, np.float32)[:, ::2]
    assert value(tally(terms)) == 6 * float(np.float32(0.1))


@pytest.mark.parametrize("term", [np.inf, -np.inf, np.nan])
def test_a_term_that_is_not_finite_gives_nan(term):
    assert math.isnan(value(tally(np.array([1.0, term])) + tally(np.ones(2))))


@pytest.mark.parametrize("sign", [1, -1])
def test_overflow_keeps_its_sign(sign):
    assert value(tally(np.full(2, sign * LARGEST))) == sign * math.inf


def test_every_rank_gets_the_totals_of_all():
    shares = [np.array([1e100, 1.0]), np.array([]), np.array([-1e100, 0.5])]
    found = on_ranks(
        3, lambda rank, allreduce: totals([shares[rank], -2 * shares[rank]], allreduce)
    )
    assert found == [[1.5, -3.0]] * 3


def test_totals_by_group_have_the_same_bits_on_any_ranks():
    random = np.random.default_rng(0)
    terms, groups = random.lognormal(0, 3, 20_000), random.integers(0, 7, 20_000)

    def added(shares):
        def work(rank, allreduce):
            mine = shares[rank]
            return totals_by(groups[mine], 8, [terms[mine], np.inf * terms[mine]], allreduce)

        return on_ranks(len(shares), work)[0]

    found, broken = added([np.arange(20_000)])
    assert found.tolist() == added(np.split(random.permutation(20_000), [0, 9000]))[0].tolist()
    assert found == pytest.approx([math.fsum(terms[groups == at]) for at in range(8)], rel=1e-12)
    assert np.isnan(broken).all()
