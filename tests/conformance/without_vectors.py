"""A driver and three workers that use none of the CPU's vector features, to stand for another CPU.

NumPy and numba choose their instructions as they are imported, so the driver is a process of its
own. It trains each case whose name it is sent.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numba
from numpy._core import _multiarray_umath as numpy_core

import orchestrator
from tests.clusters import local_cluster
from tests.conformance.cases import CASES


@contextmanager
def driver(source, folder):
    """Yield a function that gives a case's run on `source`."""
    switches = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(numpy_core.__cpu_dispatch__),
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    log = folder / "stderr.txt"

    def train(name):
        print(name, file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{name}\n", log.read_text()
        return orchestrator.load(folder / name)

    with (
        log.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-m", __name__, source, folder],
            env=os.environ | switches,
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        yield train


def vector_features():
    enabled = [name for name in numpy_core.__cpu_dispatch__ if numpy_core.__cpu_features__[name]]
    return enabled, numba.config.CPU_NAME


def main(source, folder):
    with local_cluster(3) as client:
        for features in (vector_features(), *client.run(vector_features).values()):
            assert features == ([], "generic")
        where = {"client": client, "store": folder / "store", "progress": False}
        for name in map(str.strip, sys.stdin):
            orchestrator.train(source, **CASES[name].options(), **where, out=folder / name)
            print(name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
