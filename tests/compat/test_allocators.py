"""What compat/allocators.py assumes of glibc."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.contract,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc"),
]

THREADS = """
import ctypes, os, threading
from orchestrator.compat import allocators

os.cpu_count = lambda: 8
allocators.share_heaps()
together = threading.Barrier(6)
threads = [threading.Thread(target=lambda: (bytearray(9999), together.wait())) for _ in range(6)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.parametrize(("chosen", "heaps"), [({}, 2), ({"MALLOC_ARENA_MAX": "5"}, 5)])
def test_threads_share_a_heap_for_every_four_cores_unless_the_user_has_chosen(chosen, heaps):
    others = {name: value for name, value in os.environ.items() if name != "MALLOC_ARENA_MAX"}
    line = [sys.executable, "-c", THREADS]
    done = subprocess.run(line, capture_output=True, text=True, env=others | chosen)
    assert done.stderr.count("Arena ") == heaps, done.stderr


BATCHES = """
import resource
from orchestrator.compat import allocators

allocators.share_heaps()
import pyarrow as pa

def faults_in_a_batch():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    batch = [pa.repeat(1.0, 2**20) for _ in range(6)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

first, *later = (faults_in_a_batch() for _ in range(21))
print(pa.default_memory_pool().backend_name, sum(later) < 2 * first)
"""


def test_twenty_batches_of_arrows_map_less_memory_than_twice_the_first():
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "ARROW_"))}
    line = [sys.executable, "-c", BATCHES]
    done = subprocess.run(line, capture_output=True, text=True, env=plain)
    assert done.stdout.split() == ["system", "True"], done.stderr
