import numpy as np
import pytest

from orchestrator.exact.gpu.device import OPTIONS
from tests.host_gpu import HostGpu
from tests.ptx import check_ptx, inexact_instructions, ptx_of

CONVERT = """
KERNEL(long long count, const float* floats, const double* doubles, double* wide, float* short_) {
  EACH(at, count) wide[at] = widen(floats[at]), short_[at] = narrow(doubles[at]);
}
"""


def test_floats_are_converted_as_on_a_cpu_with_their_subnormals():
    gpu, random = HostGpu(), np.random.default_rng(0)
    halves = np.r_[0:9, 2**24 - 4 : 2**24 + 5] * 2.0**-150
    spread = random.random(5000) * 2.0 ** random.integers(-160, 135, 5000)
    doubles = np.r_[halves, spread, np.inf, 5e-324]
    doubles = np.r_[doubles, -doubles]
    with np.errstate(over="ignore"):
        floats = doubles.astype(np.float32)
    wide, short = gpu.empty(len(floats), np.float64), gpu.empty(len(floats), np.float32)
    gpu.run(CONVERT, len(floats), len(floats), *map(gpu.to_device, (floats, doubles)), wide, short)
    assert gpu.to_host(short).tobytes() == floats.tobytes()
    assert gpu.to_host(wide).tobytes() == floats.astype(np.float64).tobytes()


def test_a_kernel_is_refused_an_array_with_strides():
    gpu = HostGpu()
    with pytest.raises(ValueError, match="C order"):
        gpu.run(CONVERT, 1, gpu.empty((2, 2), np.float32).T)


def test_the_conversions_compile_to_exact_instructions():
    check_ptx(CONVERT)


@pytest.mark.parametrize(
    ("statement", "options", "found"),
    [
        ("x[0] = x[1] * x[2] + x[3]", OPTIONS, set()),
        ("x[0] = x[1] * x[2] + x[3]", (), {"fma.rn.f64"}),
        ("x[0] = x[1] * x[2]", (), {"mul.f64"}),
        ("y[0] = y[1] + y[2]", OPTIONS, {"add.rn.ftz.f32"}),
        ("x[0] = y[1] < y[2]", OPTIONS, {"setp.lt.ftz.f32"}),
        ("atomicAdd(x, 1.0)", OPTIONS, {"atom.global.add.f64"}),
    ],
)
def test_the_check_of_the_ptx_finds_what_would_change_a_bit(statement, options, found):
    ptx = ptx_of(f"KERNEL(double* x, float* y) {{ {statement}; }}", options)
    assert inexact_instructions(ptx) == found
