"""Having freed memory used again, and not pile up in Arrow's allocator or in glibc's."""

import ctypes
import os
import sys

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_CORES_PER_ARENA = 4


def share_heaps() -> None:
    """Set up a worker's or a command's allocators. Call it first: it changes the whole process.

    Arrow shares glibc's heaps with NumPy and XGBoost, and threads share them with each other: by
    default each has a heap, whose top keeps up to 64 MB that even a trim leaves there. A batch's
    memory stays for the next batch, where mapping it anew would take a lock that all threads need.
    """
    if not (_LIBC and hasattr(_LIBC, "malloc_trim")):
        return
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    settings = {  # with their numbers in malloc.h
        "MALLOC_TOP_PAD_": (-2, 2**26),
        "MALLOC_MMAP_THRESHOLD_": (-3, 2**25),
        "MALLOC_ARENA_MAX": (-8, -(-(os.cpu_count() or 1) // _CORES_PER_ARENA)),
    }
    for name, setting in settings.items():
        if name not in os.environ:
            _LIBC.mallopt(*setting)


def release_arrow_memory() -> None:
    """Give back what Arrow has freed, if it has an allocator that nothing else can use."""
    import pyarrow as pa  # it would choose its allocator before `share_heaps` is called

    pool = pa.default_memory_pool()
    if pool.backend_name != "system":
        pool.release_unused()


def release_freed_memory() -> None:
    """Give all freed memory back, between phases."""
    release_arrow_memory()
    if _LIBC and hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(ctypes.c_size_t(0))
