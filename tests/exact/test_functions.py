import hashlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.exact import functions, series


def worst_ulps(ours, reference, values):
    wanted = np.array([reference(value) for value in values])
    return np.max(np.abs(ours(values) - wanted) / np.spacing(np.abs(wanted)))


def spread(low, high):
    return np.random.default_rng(0).uniform(low, high, 20_000)


@pytest.mark.parametrize("span", [1e-9, 1, 30, 708])
def test_exp_is_within_two_ulps(span):
    assert worst_ulps(functions.exp, math.exp, spread(-span, span)) <= 2


def test_exp_clips_instead_of_overflowing():
    found = functions.exp(np.array([-np.inf, -1e300, -708, 709, 1e300, np.inf]))
    assert found[0] == found[1] == found[2] > 0
    assert found[3] == found[4] == found[5] < np.inf


@pytest.mark.parametrize(
    "values",
    [spread(0.5, 2), 1 + spread(-1e-9, 1e-9), 2 ** spread(-1074, 1023)],
    ids=["around 1", "next to 1", "all exponents"],
)
def test_log_is_within_two_ulps(values):
    assert worst_ulps(functions.log, math.log, values) <= 2


@given(st.floats(min_value=-1, exclude_min=True, allow_infinity=False, max_value=1e308))
def test_log1p_is_within_three_ulps(value):
    assert worst_ulps(functions.log1p, math.log1p, np.array([value])) <= 3


def test_log_factorial_agrees_with_lgamma():
    values = np.concatenate([np.arange(200.0), spread(0, 30), 10 ** spread(0, 38)])
    wanted = [math.lgamma(value + 1) for value in values]
    np.testing.assert_allclose(functions.log_factorial(values), wanted, rtol=1e-14, atol=2e-13)


def test_special_values():
    equal = np.testing.assert_array_equal
    equal(functions.exp(np.array([0.0, np.nan])), [1, np.nan])
    equal(
        functions.log(np.array([1, 0, -0.0, -1, np.inf, np.nan])),
        [0, -np.inf, -np.inf, np.nan, np.inf, np.nan],
    )
    equal(functions.sigmoid(np.array([0, 1e9])), [0.5, 1])
    assert 0 < functions.sigmoid(np.array([-1e9]))[0] < 1e-300
    equal(functions.x_log_x(np.array([0.0, 1.0])), [0, 0])


@pytest.mark.parametrize("function", [functions.exp, functions.log])
def test_a_value_does_not_depend_on_its_place_in_the_array(function):
    """The vectorised body of a loop and its scalar tail must round alike."""
    values = spread(0.01, 20)[:1000].astype(np.float32).reshape(100, 10).T
    values.flags.writeable = False
    singly = [[function(np.array([value]))[0] for value in row] for row in values]
    np.testing.assert_array_equal(function(values), singly)


@pytest.mark.exactness
@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("exp", "d34ffbca31fc19ac"),
        ("log", "4ae936104f308cac"),
        ("log1p", "a927b76c1bbb3c69"),
        ("sigmoid", "8861bac0c70fbd37"),
        ("log_factorial", "9e03328d007e1dd6"),
    ],
)
def test_the_bits_are_those_that_stored_runs_were_trained_with(name, digest):
    values = np.arange(1, 10_000) / 97
    found = getattr(functions, name)(values - 50 if name in ("exp", "sigmoid") else values)
    assert hashlib.sha256(found.astype("<f8").tobytes()).hexdigest()[:16] == digest


def test_numpy_alone_gives_the_compiled_bits():
    powers = np.concatenate([spread(-800, 800), spread(-2, 2), [0, np.inf, -np.inf]])
    assert series.exp(powers).tobytes() == functions.exp(powers).tobytes()
    positive = np.concatenate([2 ** spread(-149, 127), spread(0.5, 2), [1]]).astype(np.float32)
    assert series.log(positive).tobytes() == functions.log(positive).tobytes()
