"""Fingerprints, which recognise files that were read before by content, never by date or size."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import fsspec

from orchestrator.errors import InputError
from orchestrator.tables.readers.parts import Part, explaining_failure


@dataclass(frozen=True)
class Fingerprint:
    part: Part
    sha256: str
    stamp: str
    """What the file system says of the file's version, from before it was hashed."""


def _stamp(part: Part) -> str:
    with explaining_failure(f"{part.name} cannot be read"):
        system, path = fsspec.url_to_fs(part.location, use_listings_cache=False)
        info = system.info(path)
    facts = ("size", "mtime", "created", "ino", "ETag", "etag", "generation", "last_modified")
    return str([info.get(name) for name in facts])


def fingerprint(part: Part) -> Fingerprint:
    stamp, digest = _stamp(part), hashlib.sha256()
    with part.open() as file:
        while block := file.read(2**20):
            digest.update(block)
    return Fingerprint(part, digest.hexdigest(), stamp)


def files_of(parts: list[Part]) -> list[Part]:
    """Return each part, followed by its companion file if it has one."""
    return [file for part in parts for file in (part, part.companion) if file]


def check_unchanged(found: Fingerprint) -> None:
    """Refuse a file that has changed, since the rows parsed may not be the bytes hashed."""
    if _stamp(found.part) != found.stamp:
        raise InputError(f"{found.part.name} changed while it was being read. Try again.")


def identity(fingerprints: list[Fingerprint]) -> list[Any]:
    """Return all about the files that decides a dataset: their bytes, and how they are read."""
    files = [
        [file.sha256, file.part.format, file.part.keys, file.part.compression, file.part.number]
        for file in fingerprints
    ]
    return [files, version("duckdb"), version("pyarrow")]
