"""A zip file, read as a folder or a store. Nothing is ever extracted from it."""

import io
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import fsspec

from orchestrator.errors import (
    DamagedError,
    InputError,
    OrchestratorError,
    StoreError,
    first_line,
    is_outage,
)
from orchestrator.records.locations import parent, public, without_secrets
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store

MAX_MEMBER_BYTES = 2**31
MAX_MANIFEST_BYTES = 2**28
_MOST_EXPANSION = 1_000
_lock = threading.Lock()


class _Reopened(io.RawIOBase):
    """A file that holds no handle between reads, so that a zip's index can be cached for ever."""

    def __init__(self, system: Any, path: str, size: int) -> None:
        self._system, self._path, self._size, self._at = system, path, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("the file is too short")
        self._at = at
        return at

    def read(self, size: int = -1) -> bytes:
        start, stop = self._at, self._size if size < 0 else min(self._at + size, self._size)
        if start >= stop:
            return b""
        self._at = stop
        return bytes(self._system.cat_file(self._path, start=start, end=stop))


@lru_cache(4)
def _index(location: str, size: int, version: str) -> zipfile.ZipFile:
    system, path = fsspec.url_to_fs(location, use_listings_cache=False)
    file: Any = _Reopened(system, path, size)
    return zipfile.ZipFile(file)


@dataclass(frozen=True)
class Archive(Store):
    prefix: str = ""

    def __str__(self) -> str:
        return f"{public(self.location)}/{self.prefix}".rstrip("/")

    @contextmanager
    def _zip(self) -> Iterator[zipfile.ZipFile]:
        try:
            system, path = fsspec.url_to_fs(self.location, use_listings_cache=False)
            info = system.info(path)
            version = str([info.get(name) for name in ("mtime", "ino", "ETag", "generation")])
            with _lock:
                index = _index(self.location, info["size"], version)
            yield index
        except (OrchestratorError, MemoryError):
            raise
        except Exception as error:  # every file system and decompressor has its own errors
            name, cause = public(self.location), without_secrets(first_line(error))
            if is_outage(error):
                cause = without_secrets(first_line(error.__cause__ or error.__context__ or error))
                raise StoreError(f"Cannot read {name}: {cause}.") from None
            if isinstance(error, FileNotFoundError):
                raise InputError(f"{name}: there is no such bundle.") from None
            raise DamagedError(f"{name} is not a sound zip: {cause}.") from None

    def _at(self, name: str, action: str) -> Any:
        raise InputError(f"Cannot {action} {self}/{name}: a bundle is only read.")

    def read(self, name: str, most: int = MAX_MEMBER_BYTES) -> bytes | None:
        with self._zip() as archive:
            try:
                member = archive.getinfo(self.prefix + name)
            except KeyError:
                return None
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # Python unpacks the other kinds whole, whatever size they claim.
                raise DamagedError(f"{self}/{name} is not packed with deflate. Export it again.")
            if member.file_size > min(max(_MOST_EXPANSION * member.compress_size, 2**20), most):
                raise DamagedError(f"{self}/{name} is too large to be part of a bundle.")
            with archive.open(member) as file:
                return file.read(member.file_size + 1)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.read(name, MAX_MANIFEST_BYTES) or b"")

    def names(self) -> list[str]:
        with self._zip() as archive:
            return archive.namelist()

    @contextmanager
    def whole(self) -> Iterator[tuple[list[zipfile.ZipInfo], IO[bytes]]]:
        """Yield all entries, of which several may have one name, and the zip's own file."""
        with self._zip() as archive, fsspec.open(self.location, expand=False) as file:
            yield archive.infolist(), file

    def add(self, name: str, content: bytes) -> None:
        """Replace the zip with a copy that has this member too. It appears whole, or not at all."""
        with self._zip() as archive:
            others = {each.filename: each.compress_type for each in archive.infolist()}
        others.pop(self.prefix + name, None)
        whole, leaf = Archive(self.location), self.location.rpartition("/")[2]
        with Folder(parent(self.location)).create(leaf) as file, zipfile.ZipFile(file, "w") as copy:
            for other, compression in others.items():
                copy.writestr(zipfile.ZipInfo(other), whole.read(other) or b"", compression)
            copy.writestr(zipfile.ZipInfo(self.prefix + name), content)

    def exists(self, name: str = "") -> bool:
        with self._zip() as archive:
            try:
                return bool(archive.getinfo(self.prefix + name))
            except KeyError:
                return False

    def children(self, name: str) -> list[str]:
        folder = f"{self.prefix}{name}/"
        with self._zip() as archive:
            inside = (n.removeprefix(folder) for n in archive.namelist() if n.startswith(folder))
            return sorted({rest.partition("/")[0] for rest in inside} - {""})
