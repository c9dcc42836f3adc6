"""What exact/kernels.py assumes of numba's cache."""

import subprocess
import sys

import pytest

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
