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
allocators.share_arenas()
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
