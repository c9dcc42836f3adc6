"""Hashing the files that the user names as the ones that the data was made from or by."""

import hashlib
from collections.abc import Sequence

import fsspec

from orchestrator.errors import InputError
from orchestrator.records.lineage import Upstream
from orchestrator.records.locations import is_url, public
from orchestrator.tables.readers import walking
from orchestrator.tables.readers.parts import explaining_failure


def hash_upstream(paths: Sequence[str] | None) -> list[Upstream] | None:
    """Hash each file that `paths` name. A folder or a glob stands for all files in it."""
    found = {}
    for path in paths or ():
        with explaining_failure(f"upstream: {public(path)} cannot be read"):
            system, inner = fsspec.url_to_fs(path, use_listings_cache=False)
            if not (names := walking.files_at(system, inner)):
                raise InputError(f"upstream: {public(path)}: no such file, or no file in it.")
            for name in names:
                digest = hashlib.sha256()
                with system.open(name, "rb") as file:
                    while block := file.read(2**20):
                        digest.update(block)
                found[public(system.unstrip_protocol(name)) if is_url(path) else name] = digest
    return [Upstream(location=name, sha256=h.hexdigest()) for name, h in found.items()] or None
