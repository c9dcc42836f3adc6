"""Recognising Delta and Iceberg tables by their folders, without their libraries."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal

import fsspec
from fsspec.implementations.local import LocalFileSystem

from orchestrator.errors import InputError
from orchestrator.records.locations import join, public

TableFormat = Literal["delta", "iceberg"]

_METADATA = r"(?:v(\d+)|(\d+)-[0-9a-f-]{36})(?:\.gz)?\.metadata\.json"
_MARK = re.compile(rf"(.*?)/(?:(_delta_log)/.+|metadata/{_METADATA}(?:\.gz)?)")


def is_metadata_file(location: str) -> bool:
    return public(location).endswith(".metadata.json")


def _children(system: Any, folder: str) -> list[str]:
    try:
        return list(system.ls(folder, detail=False))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _marked(names: Iterable[str]) -> dict[str, TableFormat]:
    """Return the tables whose log or metadata is among these files. Delta's log may have both."""
    marks = list(filter(None, map(_MARK.fullmatch, names)))
    return {m[1]: "delta" if m[2] else "iceberg" for m in sorted(marks, key=lambda m: bool(m[2]))}


def is_web(system: Any) -> bool:
    """Return whether this is a web server, perhaps behind a cache. It has pages, not folders."""
    return "http" in getattr(system, "fs", system).protocol


def _format_at(system: Any, folder: str) -> TableFormat | None:
    if is_web(system):
        return None
    names = (
        n for inner in ("_delta_log", "metadata") for n in _children(system, join(folder, inner))
    )
    return next(iter(_marked(names).values()), None)


def table_format(location: str) -> TableFormat | None:
    """Return the format of the table that `location` names, if it names one."""
    if is_metadata_file(location):
        return "iceberg"
    system, path = fsspec.url_to_fs(location, use_listings_cache=False)
    return _format_at(system, path) if not is_web(system) and system.isdir(path) else None


def metadata_files(folder: str) -> dict[str, int]:
    """Return the number of each metadata file of an Iceberg table, by its name."""
    system, path = fsspec.url_to_fs(join(folder, "metadata"), use_listings_cache=False)
    names = (re.fullmatch(_METADATA, name.rpartition("/")[2]) for name in _children(system, path))
    found = {name[0]: int(name[1] or name[2]) for name in names if name}
    if not found:
        raise ValueError("it has no file whose name ends in .metadata.json")
    return found


def refuse_table_files(
    path: str, system: Any, files: Iterable[str], searched: Iterable[str], seen: Iterable[str]
) -> None:
    """Refuse `files` if any lies in a table. `seen` are all files below the folders `searched`."""
    tables, known = _marked(seen), {folder.rstrip("/") for folder in searched}
    folders: set[str] = set()
    unknown: set[str] = set()
    for folder in {file.rpartition("/")[0] for file in files}:
        line = _upwards(folder)
        folders.update(line)
        unknown.update(line[max((n + 1 for n, f in enumerate(line) if f in known), default=0) :])
        if isinstance(system, LocalFileSystem) and os.path.realpath(folder) != folder:
            unknown.update(_upwards(os.path.realpath(folder)))
    with ThreadPoolExecutor(8) as pool:
        probed = dict(zip(unknown, pool.map(partial(_format_at, system), unknown), strict=True))
    reached = probed | {folder: tables[folder] for folder in folders & tables.keys()}
    for folder, format in sorted(reached.items()):
        if format:
            table = (
                folder if isinstance(system, LocalFileSystem) else system.unstrip_protocol(folder)
            )
            raise InputError(
                f"{public(path)} reaches files of the {format.title()} table {public(table)}, "
                "which can hold deleted and superseded rows. Give the table's own folder as the "
                "only path, and choose rows with data.filter."
            )


def _upwards(folder: str) -> list[str]:
    """Return a folder and all that hold it, the innermost first."""
    steps = folder.split("/")
    return [name for end in range(len(steps), 0, -1) if (name := "/".join(steps[:end]))]
