"""A GPU whose kernels differ from the CPU's in a bit stops the run before its first round."""

from functools import partial

import pytest

from orchestrator.errors import EngineFault
from tests import host_gpu
from tests.generated import FEATURES, table
from tests.marks import thorough

pytestmark = pytest.mark.exactness

RUN = {
    "label": "yes",
    "features": FEATURES,
    "params": {"objective": "binary:logistic", "max_depth": 3, "subsample": 0.8},
    "validation": {"fraction": 0.2},
    "rounds": 2,
    "workers": 3,
}
FLAWS = {
    "the last bit of a logarithm": ("0x1.62e42fee00000p-1", "0x1.62e42fee00001p-1", "metrics"),
    "flushed subnormals": (
        "= narrow(value);",
        "= fabs(value) < 0x1p-126 ? 0 : value;",
        "gradients",
    ),
    "another draw": ("(unsigned long long)salt", "(unsigned long long)salt + 1", "sampled rows"),
    "a lost count": ("& 255), 1);", "& 255), threadIdx.x > 0);", "exponents"),
    "no maximum": ("atomicMax(largest + at, maxima[at])", "", "rounded gradients"),
}


@pytest.mark.parametrize("flaw", thorough(FLAWS, but=["flushed subnormals"]))
def test_one_ranks_flawed_gpu_is_an_engine_fault(client, train, flaw):
    right, wrong, part = FLAWS[flaw]
    message = f"round 0: on a sample of its rows, rank 2's GPU gives other {part} than its CPU"
    with (
        host_gpu.on_host_gpus(client, partial(host_gpu.FlawedGpu, right, wrong)),
        pytest.raises(EngineFault, match=message),
    ):
        train(table(3000), **RUN)
