"""Temporary copies of rows, which must not outlive the run that made them.

A file has no name where the system allows that, so it goes when its process does. A folder is
locked by its process. The kernel frees the lock however that ends, and the next run then sweeps.
"""

import os
import platform
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from orchestrator.errors import StoreError

_PREFIX = f"orchestrator-scratch-{zlib.crc32(platform.node().encode()):08x}"
"""It names the host: where hosts share a folder, one may not see another's locks."""
_OURS = re.compile(rf"{_PREFIX}\w{{8}}")
_LOCK = ".lock"
_DESCRIPTORS = "/proc/self/fd"


def try_lock(descriptor: int) -> bool | None:
    """Lock a file until it is closed. Return False if it is taken, and None if it has no locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


@contextmanager
def _locked(folder: str) -> Iterator[bool | None]:
    """Try to lock a folder for the block. False also means that it has just been swept."""
    path = os.path.join(folder, _LOCK)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except FileNotFoundError:
        yield False
        return
    try:
        locked = try_lock(descriptor)
        yield locked if os.fstat(descriptor).st_nlink else False
    finally:
        os.close(descriptor)


def sweep(parent: str | None = None) -> None:
    """Remove this user's scratch folders on this host whose process has died."""
    if sys.platform == "win32":
        return
    with suppress(OSError), os.scandir(parent or tempfile.gettempdir()) as entries:
        for entry in entries:
            if _OURS.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
                with suppress(OSError):
                    if entry.stat().st_uid == os.geteuid():
                        with _locked(entry.path) as locked:
                            if locked:
                                shutil.rmtree(entry.path, ignore_errors=True)


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    """Yield a private folder in `parent` or the temporary folder, and remove it afterwards."""
    sweep(parent)
    while True:
        with writing_scratch(parent):
            if parent:
                os.makedirs(parent, exist_ok=True)
            folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        with _locked(folder) as locked:
            if locked is False:  # another run's sweep came between the two steps
                continue
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
                sweep()  # an interrupted worker may have written to a folder after its removal
            return


@contextmanager
def scratch_file() -> Iterator[tuple[IO[bytes], str]]:
    """Yield a new file, and a path at which a library in this process can read it."""
    if os.path.isdir(_DESCRIPTORS):
        with tempfile.TemporaryFile(buffering=0) as file:
            yield file, f"{_DESCRIPTORS}/{file.fileno()}"
    else:
        with scratch_folder() as folder, open(f"{folder}/rows.txt", "wb", buffering=0) as file:
            yield file, file.name


@contextmanager
def writing_scratch(parent: str | None = None) -> Iterator[None]:
    """Explain a temporary folder that is full or cannot be written."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to the temporary folder {parent or tempfile.tempdir or ''}: "
            f"{error.strerror}. Free some space there, or set TMPDIR to another folder."
        ) from None
