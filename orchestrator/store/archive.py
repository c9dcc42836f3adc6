"""A zip file, read as a folder or a store. Nothing is ever extracted from it."""

import io
import os
import stat
import struct
import threading
import zipfile
import zlib
from collections import Counter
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
    quoted,
)
from orchestrator.records.locations import parent, public, without_secrets
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store

MAX_MEMBER_BYTES = 2**31
MAX_MANIFEST_BYTES = 2**28
_MOST_EXPANSION = 1_000
_lock = threading.Lock()
_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_MEMBER, _DIRECTORY, _END = b"PK\3\4", b"PK\1\2", b"PK\5\6"
_END_BYTES = 22
_SIZES_FOLLOW, _DESCRIPTOR_BYTES = 0x08, (12, 16, 20, 24)
_IN_ZIP64 = 0xFFFFFFFF
_UNICODE_PATH = 0x7075


class _Reopened(io.RawIOBase):
    """A file that holds no handle between reads, so that a zip's index can be cached for ever."""

    def __init__(self, system: Any, path: str, size: int) -> None:
        self._system, self._path, self._size, self._at = system, path, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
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

    def irregularities(self) -> list[str]:
        """Return what would make another tool unpack other files than those that we read.

        Python goes by the directory at a zip's end. Other tools read it from the front, rename
        members by their extra fields, make links, ignore case, or inflate past the stated size.
        """
        with self._zip() as archive, fsspec.open(self.location, expand=False) as file:
            members = sorted(archive.infolist(), key=lambda member: member.header_offset)
            return list(_layout_problems(members, file))

    def add(self, name: str, content: bytes) -> None:
        """Replace the zip with a copy that has this member too. It appears whole, or not at all."""
        with self._zip() as archive:
            others = {member.filename: member.compress_type for member in archive.infolist()}
        others.pop(self.prefix + name, None)
        whole = Archive(self.location)
        leaf = self.location.rpartition("/")[2]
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


def _read_at(file: IO[bytes], start: int, size: int) -> bytes:
    end = file.seek(0, os.SEEK_END)
    file.seek(min(max(start, 0), end))
    return file.read(min(size, end - file.tell()))


def _layout_problems(members: list[zipfile.ZipInfo], file: IO[bytes]) -> Iterator[str]:
    for name, times in Counter(member.filename.casefold() for member in members).items():
        if times > 1:
            yield f"it has {times} members that are called {quoted(name, 200)}"
    ends = [0]
    for member in members:
        if member.header_offset not in ends:
            yield f"it has bytes before {quoted(member.filename, 200)} that are of no member"
            return  # members that overlap could take for ever to unpack
        start, is_plain = _content_of(file, member)
        if not is_plain:
            yield f"other tools may unpack {quoted(member.filename, 200)} as another file"
        end = start + member.compress_size
        ends = [end + n for n in _DESCRIPTOR_BYTES] if member.flag_bits & _SIZES_FOLLOW else [end]
    last = _read_at(file, file.seek(0, os.SEEK_END) - _END_BYTES, _END_BYTES)
    if not (last.startswith(_END) and any(_read_at(file, end, 4) == _DIRECTORY for end in ends)):
        yield "it has a comment, or other bytes after its last member"


def _content_of(file: IO[bytes], member: zipfile.ZipInfo) -> tuple[int, bool]:
    """Return where a member's content starts, and whether every tool would read it alike."""
    at = member.header_offset + _HEADER.size
    header = _read_at(file, member.header_offset, _HEADER.size).ljust(_HEADER.size)
    magic, flags, method, crc, packed, size, name_bytes, extra_bytes = _HEADER.unpack(header)
    extra = _read_at(file, at + name_bytes, extra_bytes)
    start = at + name_bytes + extra_bytes
    kind = stat.S_IFDIR if member.filename.endswith("/") else stat.S_IFREG
    sizes_agree = flags & _SIZES_FOLLOW or (
        crc == member.CRC
        and packed in (member.compress_size, _IN_ZIP64)
        and size in (member.file_size, _IN_ZIP64)
    )
    return start, bool(
        (magic, flags, method) == (_MEMBER, member.flag_bits, member.compress_type)
        and sizes_agree
        and member.filename == member.orig_filename
        and stat.S_IFMT(member.external_attr >> 16) in (0, kind)
        and _UNICODE_PATH not in (*_extra_field_kinds(extra), *_extra_field_kinds(member.extra))
        and _has_its_size(file, member, start)
    )


def _extra_field_kinds(extra: bytes) -> Iterator[int]:
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        yield kind
        extra = extra[4 + length :]


def _has_its_size(file: IO[bytes], member: zipfile.ZipInfo, start: int) -> bool:
    if member.compress_type != zipfile.ZIP_DEFLATED:
        return member.compress_size == member.file_size
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    size = 0
    packed = _read_at(file, start, member.compress_size)
    try:
        while size <= member.file_size and not inflater.eof:
            piece = inflater.decompress(packed, 2**24)
            if not piece:
                break
            size, packed = size + len(piece), inflater.unconsumed_tail
    except zlib.error:
        return False
    return inflater.eof and not inflater.unused_data and size == member.file_size
