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


def test_an_upgrade_before_a_kernels_first_call_leaves_no_old_code_in_the_cache(tmp_path):
    module = "from orchestrator.exact.kernels import kernel\n@kernel\ndef f(x):\n    return x * 2.5"
    (tmp_path / "scaling.py").write_text(module)
    upgrade = f"pathlib.Path('scaling.py').write_text({module.replace('2.5', '30.5')!r})"
    for step, expected in ((upgrade, "2.5"), ("pass", "30.5")):
        line = [sys.executable, "-c", f"import pathlib, scaling; {step}; print(scaling.f(1))"]
        assert subprocess.check_output(line, text=True, cwd=tmp_path).strip() == expected
