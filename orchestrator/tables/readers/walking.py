"""fsspec's `glob` and `find`, but a folder that cannot be listed is an error. fsspec skips it."""

import math
import re
from collections.abc import Callable, Iterator
from glob import has_magic
from typing import Any

from fsspec.utils import glob_translate

from orchestrator.errors import is_outage

_HOLDS_NO_DATA = re.compile(r"/([._][^/=]*|lost\+found)$")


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
    kind = kind_of(system, path)
    if kind:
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
    levels = pattern.split("/")

    def may_hold_matches(folder: str) -> bool:
        leading = levels[: folder.count("/") + 1]
        leading = leading[: leading.index("**") + 1] if "**" in leading else leading
        return bool(re.match(glob_translate("/".join(leading)), folder))

    top = pattern[:start].rstrip("/") or pattern[:start]
    entries = _below(system, top, depth, may_hold_matches)
    return {name: is_folder for name, is_folder in sorted(entries) if matches(name)}


def find(system: Any, folder: str) -> list[str]:
    """Return all files below a folder."""
    if is_web(system):
        return list(system.find(folder))
    return sorted(name for name, is_folder in _below(system, folder, math.inf) if not is_folder)


def _below(
    system: Any, folder: str, depth: float, matters: Callable[[str], bool] = bool
) -> Iterator[tuple[str, bool]]:
    flat = system.async_impl and depth == math.inf  # a bucket lists all levels in one go
    try:
        if flat:
            entries = system.find(folder, withdirs=True, detail=True).values()
        else:
            entries = system.ls(folder, detail=True)
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        is_needed = flat or (matters(folder) and not _HOLDS_NO_DATA.search(folder))
        if is_outage(error) or (is_needed and not is_absent):
            raise
        return
    for entry in entries:
        name, is_folder = entry["name"], entry["type"] == "directory"
        if name.rstrip("/") != folder.rstrip("/"):
            yield name.rstrip("/") if is_folder else name, is_folder
            if is_folder and depth > 1 and not flat:
                yield from _below(system, name.rstrip("/"), depth - 1, matters)


def is_web(system: Any) -> bool:
    """Return whether this is a web server, perhaps behind a cache. It has pages, not folders."""
    return "http" in getattr(system, "fs", system).protocol
