"""Fingerprints, which recognise files that were read before by content, never by date or size."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import fsspec

from orchestrator.errors import InputError
from orchestrator.records.base import digest_of
from orchestrator.records.lineage import SourceFile
from orchestrator.records.locations import public
from orchestrator.tables.readers.parts import Part, explaining_failure
from orchestrator.tables.readers.threads import unless_given_up


@dataclass(frozen=True)
class Fingerprint:
    part: Part
    sha256: str
    """The hash of the file's bytes and, in a Delta or Iceberg table, of how they are read."""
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
            digest.update(unless_given_up(block))
    if part.view:
        digest.update(part.view.digest.encode())
    return Fingerprint(part, digest.hexdigest(), stamp)


def files_of(parts: list[Part]) -> list[Part]:
    """Return each part, followed by its companion file if it has one."""
    return [file for part in parts for file in (part, part.companion) if file]


def records_of(set: str, found: list[Fingerprint], rows: Mapping[Part, int]) -> list[SourceFile]:
    """Return what a manifest says of a source: each of its files, or else its table or query."""
    whole = found[0].part.whole
    if whole is None:
        return [
            SourceFile(set=set, location=f.part.name, sha256=f.sha256, rows=rows.get(f.part, 0))
            for f in found
        ]
    record = SourceFile(
        set=set,
        location=public(whole.location),
        sha256=None if whole.query else digest_of([file.sha256 for file in found]),
        rows=sum(rows.values()),
        kind=whole.kind,
        version=whole.version,
        schema_id=whole.schema_id,
        query=whole.query,
    )
    return [record]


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
