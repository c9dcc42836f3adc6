"""Our logarithms against the instructions that NVIDIA's compiler gives for CUDA's."""

import operator
import re

import numpy as np
import pytest

from orchestrator.compat import cuda_log
from tests.ptx import ptx_of

pytestmark = pytest.mark.contract

COMPARISONS = {"lt": operator.lt, "eq": operator.eq}
TYPES = {"f32": np.float32, "s32": np.int32, "b32": np.int32, "u32": np.uint32}


@np.errstate(over="ignore")
def rounded(exact, towards_zero=False):
    near = exact.astype(np.float32)
    too_far = towards_zero & (np.abs(near) > np.abs(exact))
    return np.where(too_far, np.nextafter(near, np.float32(0)), near)


def interpreted(ptx, x):
    """Run a kernel of one load and one store, without its branches for special values."""
    registers = {}

    def read(operand, kind):
        if operand.startswith("%"):
            return registers[operand].view(TYPES[kind])
        bits = int(operand[2:], 16) if operand.startswith("0f") else int(operand) % 2**32
        return np.full(x.shape, bits, np.uint32).view(TYPES[kind])

    # The first branch skips what is done for NaN, infinity and the end of the domain.
    ptx = re.sub(r"(?s)@%p\d+ bra\s+(\S+);.*?\1:", "", ptx)
    for name, operands in re.findall(r"(?m)^\s*([a-z]\S+\.[fsbu]32)\s+(.*);", ptx):
        (verb, *modes, kind), (target, *sources) = name.split("."), operands.split(", ")
        if verb == "ld":
            registers[target] = x
        elif verb == "st":
            return read(sources[0], kind)
        elif verb == "selp":
            either = [read(source, kind) for source in sources[:2]]
            registers[target] = np.where(registers[sources[2]], *either)
        else:
            values = [read(source, kind) for source in sources]
            if verb == "setp":
                registers[target] = COMPARISONS[modes[0]](*values)
                continue
            if verb != "mov" and "f32" in name:
                values = [value.astype(np.longdouble) for value in values]
            result = {
                "mov": lambda a: a,
                "cvt": lambda a: a,
                "and": operator.and_,
                "add": operator.add,
                "sub": operator.sub,
                "mul": operator.mul,
                "fma": lambda a, b, c: a * b + c,
            }[verb](*values)
            is_wide = result.dtype == np.longdouble
            registers[target] = rounded(result, "rz" in modes) if is_wide else result
    raise AssertionError("nothing was stored")


@pytest.mark.parametrize(("name", "true"), [("logf", np.log), ("log1pf", np.log1p)])
def test_it_has_cudas_bits(name, true):
    random = np.random.default_rng(0)
    x = np.r_[random.uniform(0, 4, 2000), np.exp(random.uniform(-80, 80, 2000)), 2 / 3, 0.5, 1]
    x = np.r_[x, -random.random(1000), -0.25] if name == "log1pf" else x
    x = x.astype(np.float32)
    ptx = ptx_of(f'extern "C" __global__ void run(float* x) {{ *x = {name}(*x); }}')
    ours = np.array(list(map(getattr(cuda_log, name), x.tolist())), np.float32)
    np.testing.assert_array_equal(ours, interpreted(ptx, x))
    nearest = true(x.astype(np.float64)).astype(np.float32)
    assert np.abs(ours.view(np.int32) - nearest.view(np.int32)).max() == 1
