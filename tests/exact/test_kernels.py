"""What exact/kernels.py assumes of numba and its cache."""

import subprocess
import sys

import pytest

from orchestrator.exact.kernels import can_run, inlined, kernel

pytestmark = pytest.mark.contract

PROGRAM = """
import sys
import numba
import numpy as np
from orchestrator.exact.kernels import kernel

@kernel
def doubled(values):
    if values.size > 3:
        raise ValueError("too many")
    return 2 * values

assert doubled(np.arange(3)).tolist() == [0, 2, 4]
try:
    doubled(np.arange(4))
except ValueError as error:
    print(error, len(doubled.dispatcher.stats.cache_hits), "numba.cpython.heapq" in sys.modules)
assert numba.njit(lambda values: values.max())(doubled(np.arange(3))) == 4
"""


def test_a_cached_kernel_runs_without_the_compiler_which_can_still_be_used(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    for expected in ("too many 0 True", "too many 1 False"):
        line = [sys.executable, tmp_path / "program.py"]
        assert subprocess.check_output(line, text=True).strip() == expected


def test_a_kernel_calls_one_that_has_not_been_used():
    double = inlined(lambda x: 2 * x)
    assert inlined(lambda x: double(x) + 1)(3) == 7


def test_a_kernel_with_no_place_for_its_cache_cannot_run():
    assert can_run(kernel(lambda x: x))
    assert not can_run(kernel(eval(compile("lambda x: x", "nowhere.py", "eval"))))
