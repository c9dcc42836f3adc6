"""Telling that files are the ones read before. Only their content counts, never a date or size."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import fsspec

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import InputError
from orchestrator.records.base import digest_of
from orchestrator.records.manifest import ARITHMETIC
from orchestrator.tables.parts import Part, failure


@dataclass(frozen=True)
class Fingerprint:
    part: Part
    sha256: str
    stamp: str
    """What the file system says of the file's version, from before it was hashed."""


def _stamp(part: Part) -> str:
    try:
        system, path = fsspec.url_to_fs(part.location, use_listings_cache=False)
        info = system.info(path)
    except Exception as error:  # every file system has its own errors
        raise failure(f"{part.name} cannot be read", error) from None
    facts = ("size", "mtime", "created", "ino", "ETag", "etag", "generation", "last_modified")
    return str([info.get(name) for name in facts])


def _fingerprint(part: Part) -> Fingerprint:
    stamp, digest = _stamp(part), hashlib.sha256()
    with part.open() as file:
        while block := file.read(2**23):
            digest.update(block)
    return Fingerprint(part, digest.hexdigest(), stamp)


def take_fingerprints(cluster: Cluster, parts: list[Part], stage: str) -> list[Fingerprint]:
    """Of each part, and after it of its companion."""
    files = [file for part in parts for file in (part, part.companion) if file]
    return cluster.gather([cluster.submit(_fingerprint, file) for file in files], stage)


def _check_unchanged(fingerprint: Fingerprint) -> None:
    if _stamp(fingerprint.part) != fingerprint.stamp:
        raise InputError(f"{fingerprint.part.name} changed while it was being read. Try again.")


def check_unchanged(cluster: Cluster, fingerprints: list[Fingerprint]) -> None:
    """Otherwise the rows that were parsed might not be the bytes that were hashed."""
    cluster.gather([cluster.submit(_check_unchanged, found) for found in fingerprints])


def source_key(fingerprints: list[Fingerprint], request: dict[str, Any]) -> str:
    """Names all that decides a dataset: the bytes, how they are read, and by which code."""
    files = [
        [
            found.sha256,
            found.part.format,
            found.part.keys,
            found.part.compression,
            found.part.number,
        ]
        for found in fingerprints
    ]
    code = [ARITHMETIC, *map(version, ("orchestrator", "duckdb", "pyarrow"))]
    return digest_of({"files": files, "request": request, "code": code})
