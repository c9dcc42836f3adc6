"""Listing the parts that files, folders, globs and URLs name."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from glob import has_magic
from urllib.parse import unquote

import fsspec
from fsspec.utils import infer_compression

from orchestrator.errors import InputError
from orchestrator.records.locations import is_url, public
from orchestrator.records.workflow import Reading, Source
from orchestrator.tables.readers import delta, sql, walking
from orchestrator.tables.readers.formats import READERS
from orchestrator.tables.readers.lakes import refuse_table_files, table_format
from orchestrator.tables.readers.parts import Format, Part, explaining_failure, require_extra

_FORMATS = {extension: name for name, reader in READERS.items() for extension in reader.extensions}
_COMPANIONS = [reader.companion for reader in READERS.values() if reader.companion]
_HIDDEN = re.compile(r"/[._]")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

Keys = tuple[tuple[str, str], ...]


def list_files(paths: Sequence[str], reading: Source, notify: Callable[[str], None]) -> list[Part]:
    """Return a part for each file that `paths` name, once each, in the order of their paths."""
    table = _table_parts(paths, reading)
    if table is not None:
        return table
    found: dict[str, Keys] = {}
    for path in paths:
        with explaining_failure(f"{public(path)} cannot be listed"):
            found = _expand(path, reading, notify) | found
    unread = {_keys(path) for path, keys in found.items() if not keys}
    if len(unread) > 1:
        name = min(keys[0][0] for keys in unread if keys)
        notify(
            f"The folders called {name}=... are not read as a column, since the files are named "
            "one by one. Give their top folder, or a glob in quotes."
        )
    parts = []
    for number, (location, keys) in enumerate(sorted(found.items())):
        format = _format_of(location) or reading.format or "csv"
        companion = _companion(location, format)
        parts.append(Part(location, format, keys=keys, number=number, companion=companion))
    return parts


def _table_parts(paths: Sequence[str], source: Source) -> list[Part] | None:
    """Return the parts of the Delta or Iceberg table that `paths` name, if they name one."""
    for path in paths:
        with explaining_failure(f"{public(path)} cannot be listed"):
            if sql.is_database(path):
                name = sql.database_name(path)
                raise InputError(f"{name} is a database. Set query to the SELECT for its rows.")
            format = table_format(path)
        if format and len(paths) > 1:
            raise InputError(f"The {format.title()} table {public(path)} must be the only path.")
        if source.schema_id is not None and format != "iceberg":
            raise InputError(f"schema_id is set, but {public(path)} is not an Iceberg table.")
        if source.version is not None and format is None:
            raise InputError(f"version is set, but {public(path)} is no Delta or Iceberg table.")
        if format == "delta":
            return delta.parts(path, source)
        if format == "iceberg":
            require_extra("pyiceberg", "iceberg", f"{public(path)} is an Iceberg table")
            from orchestrator.tables.readers import iceberg

            return iceberg.parts(path, source)
    return None


def _may_be_a_tables(name: str) -> bool:
    """Return whether a table could own this file. A CSV file in its folder is someone else's."""
    return _format_of(name) in ("parquet", None)


def _uncompressed(location: str) -> str:
    return location.rpartition(".")[0] if infer_compression(public(location)) else location


def _format_of(location: str) -> Format | None:
    return _FORMATS.get(_uncompressed(public(location)).lower().rpartition(".")[2])


def _companion(location: str, format: Format) -> Part | None:
    suffix = READERS[format].companion
    if suffix is None:
        return None
    beside = _uncompressed(location) + suffix
    with explaining_failure(f"{public(beside)} cannot be looked for"):
        system, inner = fsspec.url_to_fs(beside, use_listings_cache=False)
        with suppress(PermissionError):  # S3's answer for a missing file, to one who may not list
            return Part(beside, format) if walking.kind_of(system, inner) == "file" else None
    return None


def _expand(path: str, reading: Reading, notify: Callable[[str], None]) -> dict[str, Keys]:
    system, inner = fsspec.url_to_fs(path, use_listings_cache=False)
    kind = walking.kind_of(system, inner)
    folder = kind == "directory"
    if kind and not folder:
        refuse_table_files(path, system, filter(_may_be_a_tables, [inner]), [], [])
        return {path: ()}
    roots = {inner: True} if folder else {}
    if not folder and has_magic(inner):
        roots = walking.glob(system, inner)
    # Below the folder that the path spells out, hidden names count only if it asks for them.
    top = len(inner) if folder else re.split(r"[*?[]", inner)[0].rfind("/")
    searched = {root for root, is_folder in roots.items() if is_folder}
    seen = [n for root in roots for n in (walking.find(system, root) if roots[root] else [root])]
    found = [
        name
        for name in seen
        if len(_HIDDEN.findall(name, top)) <= len(_HIDDEN.findall(inner, top))
        and not name.endswith((*_COMPANIONS, "/"))
    ]
    refuse_table_files(path, system, filter(_may_be_a_tables, found), searched, seen)
    tables = [name for name in found if _format_of(name)]
    if folder and tables and len(tables) < len(found) and reading.format is None:
        other = next(name for name in found if not _format_of(name))
        notify(f"Skipping {len(found) - len(tables)} file(s) that are not tables, such as {other}.")
        found = tables
    if not found:
        raise InputError(f"{public(path)}: no such file, or no file in it.")
    start = path.find(inner)  # what precedes it may hold a host and a login

    def location(name: str) -> str:
        if not is_url(path):
            return name
        return path[:start] + name if start > 0 else str(system.unstrip_protocol(name))

    return {location(name): _keys(name[top:]) for name in found}


def _keys(below: str) -> Keys:
    """Return the columns and values that Hive's `column=value` folders spell out."""
    pairs = (folder.split("=", 1) for folder in below.split("/")[:-1] if "=" in folder[1:])
    return tuple((unquote(name), "" if v == _NO_VALUE else unquote(v)) for name, v in pairs)
