"""Finding what would make another tool unpack other files from a zip than those that we read.

Python goes by the directory at the end of a zip. Other tools read it from the front, rename members
by their extra fields, make links, ignore case, or inflate past the size that is stated.
"""

import os
import stat
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import IO

from orchestrator.errors import quoted
from orchestrator.store.archive import Archive

_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_MEMBER, _DIRECTORY, _END = b"PK\3\4", b"PK\1\2", b"PK\5\6"
_END_BYTES = 22
_SIZES_FOLLOW, _DESCRIPTOR_BYTES = 0x08, (12, 16, 20, 24)
_IN_ZIP64 = 0xFFFFFFFF
_UNICODE_PATH = 0x7075


def irregularities(bundle: Archive) -> list[str]:
    with bundle.whole() as (members, file):
        return list(_in_layout(sorted(members, key=lambda member: member.header_offset), file))


def _read(file: IO[bytes], start: int, size: int) -> bytes:
    end = file.seek(0, os.SEEK_END)
    file.seek(min(max(start, 0), end))
    return file.read(min(size, end - file.tell()))


def _in_layout(members: list[zipfile.ZipInfo], file: IO[bytes]) -> Iterator[str]:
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
    last = _read(file, file.seek(0, os.SEEK_END) - _END_BYTES, _END_BYTES)
    if not (last.startswith(_END) and any(_read(file, end, 4) == _DIRECTORY for end in ends)):
        yield "it has a comment, or other bytes after its last member"


def _content_of(file: IO[bytes], member: zipfile.ZipInfo) -> tuple[int, bool]:
    """Return where a member's content starts, and whether every tool would read it alike."""
    at = member.header_offset + _HEADER.size
    header = _read(file, member.header_offset, _HEADER.size).ljust(_HEADER.size)
    magic, flags, method, crc, packed, size, name_bytes, extra_bytes = _HEADER.unpack(header)
    start, extra = at + name_bytes + extra_bytes, _read(file, at + name_bytes, extra_bytes)
    sizes_agree = flags & _SIZES_FOLLOW or (
        crc == member.CRC
        and packed in (member.compress_size, _IN_ZIP64)
        and size in (member.file_size, _IN_ZIP64)
    )
    return start, bool(
        (magic, flags, method) == (_MEMBER, member.flag_bits, member.compress_type)
        and sizes_agree
        and member.filename == member.orig_filename
        and stat.S_IFMT(member.external_attr >> 16) in (0, _kind(member))
        and _UNICODE_PATH not in (*_fields(extra), *_fields(member.extra))
        and _has_its_size(file, member, start)
    )


def _kind(member: zipfile.ZipInfo) -> int:
    return stat.S_IFDIR if member.filename.endswith("/") else stat.S_IFREG


def _fields(extra: bytes) -> Iterator[int]:
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        yield kind
        extra = extra[4 + length :]


def _has_its_size(file: IO[bytes], member: zipfile.ZipInfo, start: int) -> bool:
    if member.compress_type != zipfile.ZIP_DEFLATED:
        return member.compress_size == member.file_size
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    packed = _read(file, start, member.compress_size)
    try:
        while size <= member.file_size and not inflater.eof:
            if not (piece := inflater.decompress(packed, 2**24)):
                break
            size, packed = size + len(piece), inflater.unconsumed_tail
    except zlib.error:
        return False
    return inflater.eof and not inflater.unused_data and size == member.file_size
