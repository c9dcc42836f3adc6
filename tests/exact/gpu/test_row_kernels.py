from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from orchestrator.exact import sums
from orchestrator.exact.gpu.row_kernels import RowKernels
from orchestrator.exact.kernels import row_wise
from tests.host_gpu import HostGpu

GPU = HostGpu()


def add_up(gather, words):
    gather.tally(words[0].view(np.float64))


def tally_of(terms):
    words = GPU.to_device(np.array(terms, np.float64).view(np.uint64))
    return RowKernels(GPU).run(add_up, len(terms), words=words).tallies[0]


@pytest.mark.parametrize("powers", [(-3, 3), (-80, 80), (-1074, -1000), (890, 1024), (-1074, 1024)])
def test_a_tally_is_the_exact_sum_however_far_apart_the_terms_are(powers):
    random = np.random.default_rng(0)
    terms = np.ldexp(random.uniform(-1, 1, 3000), random.integers(*powers, 3000))
    digits = tally_of(terms).tolist()
    whole = sum(digit << 32 * at for at, digit in enumerate(digits))
    assert Fraction(whole, 2**1074) == sum(map(Fraction, terms.tolist()))
    assert all(0 <= digit < 2**32 for digit in digits[:-2])


def test_a_tally_counts_the_terms_that_are_not_finite():
    digits = tally_of([1.0, np.inf, -np.inf, np.nan])
    assert digits[-1] == 3
    assert np.isnan(sums.value(digits))


def test_rows_are_sorted_as_numpy_sorts_them():
    ends = np.cumsum([0, 1, 2, 3, 4, 5, 7, 8, 9, 19])

    def sort(gather, values):
        for start, stop in pairwise(ends):
            values[:, start:stop] = np.sort(values[:, start:stop], axis=1)

    values = np.random.default_rng(0).integers(0, 9, (2000, ends[-1])).astype(np.float32)
    on_gpu = GPU.to_device(values)
    RowKernels(GPU).run(sort, len(values), values=on_gpu)
    sort(None, values)
    assert (GPU.to_host(on_gpu) == values).all()


@row_wise
def _halved(values):
    while values[0] > 1:
        values[0] /= 2


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: np.exp(x), "NotImplemented"),
        (lambda x: x.sum(), "NotImplemented"),
        (lambda x: x.astype(np.float32), "float64"),
        (lambda x: 1 if x[0] > 0 else 2, "cannot branch"),
        (_halved, "cannot be traced"),
    ],
)
def test_code_whose_bits_a_kernel_would_not_keep_is_refused(formula, message):
    with pytest.raises(TypeError, match=message):
        RowKernels(GPU).run(lambda gather, x: formula(x), 1, x=GPU.zeros(1, np.float32))
