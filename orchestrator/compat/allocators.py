"""Keeping freed memory from piling up in Arrow's allocator and in glibc's."""

import ctypes
import os
import sys

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_M_ARENA_MAX = -8
_CORES_PER_ARENA = 4


def share_arenas() -> None:
    """Have threads share glibc's heaps. This changes the whole process, so call it at its start.

    By default each thread has a heap, whose top keeps up to 64 MB that even a trim leaves there.
    """
    if _LIBC and hasattr(_LIBC, "malloc_trim") and "MALLOC_ARENA_MAX" not in os.environ:
        _LIBC.mallopt(_M_ARENA_MAX, -(-(os.cpu_count() or 1) // _CORES_PER_ARENA))


def release_freed_memory() -> None:
    """Give freed memory back between phases: what one allocator keeps, the other cannot use."""
    import pyarrow as pa  # its threads would take their heaps before `share_arenas` is called

    pa.default_memory_pool().release_unused()
    if _LIBC and hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(ctypes.c_size_t(0))
