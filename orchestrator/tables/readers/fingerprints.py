"""Telling that files are the ones read before. Only their content counts, never a date or size."""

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
    """Each part, and after it its companion."""
    return [file for part in parts for file in (part, part.companion) if file]


def check_unchanged(found: Fingerprint) -> None:
    """Otherwise the rows that were parsed might not be the bytes that were hashed."""
    if _stamp(found.part) != found.stamp:
        raise InputError(f"{found.part.name} changed while it was being read. Try again.")


def identity(fingerprints: list[Fingerprint]) -> list[Any]:
    """All of the files that decides a dataset: the bytes, how they are read, and by which code."""
    files = [
        [file.sha256, file.part.format, file.part.keys, file.part.compression, file.part.number]
        for file in fingerprints
    ]
    return [files, version("duckdb"), version("pyarrow")]
