"""fsspec's `glob` and `find`, but for outages. fsspec skips a folder that it fails to list."""

import math
import re
from collections.abc import Iterator
from glob import has_magic
from typing import Any

from fsspec.utils import glob_translate

from orchestrator.errors import is_outage
from orchestrator.tables.readers.table_folders import is_web


def kind_of(system: Any, path: str) -> str | None:
    """Return "file", "directory" or None. fsspec's `isfile` takes any failure for a no."""
    try:
        return str(system.info(path)["type"])
    except (FileNotFoundError, NotADirectoryError) as error:
        if is_outage(error):
            raise
        return None


def files_at(system: Any, path: str) -> list[str]:
    """Return the files that a file, a folder or a glob stands for."""
    if kind := kind_of(system, path):
        return find(system, path) if kind == "directory" else [path]
    roots = glob(system, path) if has_magic(path) else {}
    return sorted(n for root in roots for n in (find(system, root) if roots[root] else [root]))


def glob(system: Any, pattern: str) -> dict[str, bool]:
    """Return the paths that match, and for each whether it is a folder."""
    start = re.split(r"[*?[]", pattern)[0].rfind("/") + 1
    if is_web(system):  # there a ? starts a query
        found = system.glob(pattern, detail=True)
        return {name: info["type"] == "directory" for name, info in found.items()}
    depth = math.inf if "**" in pattern else pattern.count("/", start) + 1
    matches = re.compile(glob_translate(pattern)).match
    entries = _below(system, pattern[:start].rstrip("/") or pattern[:start], depth)
    return {name: is_folder for name, is_folder in sorted(entries) if matches(name)}


def find(system: Any, folder: str) -> list[str]:
    """Return all files below a folder."""
    if is_web(system):
        return list(system.find(folder))
    return sorted(name for name, is_folder in _below(system, folder, math.inf) if not is_folder)


def _below(system: Any, folder: str, depth: float) -> Iterator[tuple[str, bool]]:
    flat = system.async_impl and depth == math.inf  # a bucket lists all levels in one go
    try:
        if flat:
            entries = system.find(folder, withdirs=True, detail=True).values()
        else:
            entries = system.ls(folder, detail=True)
    except OSError as error:
        if is_outage(error) or (flat and not isinstance(error, FileNotFoundError)):
            raise
        return
    for entry in entries:
        name, is_folder = entry["name"], entry["type"] == "directory"
        if name.rstrip("/") != folder.rstrip("/"):
            yield name.rstrip("/") if is_folder else name, is_folder
            if is_folder and depth > 1 and not flat:
                yield from _below(system, name.rstrip("/"), depth - 1)
