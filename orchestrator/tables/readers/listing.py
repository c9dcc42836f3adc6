"""Listing the parts that files, folders, globs and URLs name."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from glob import has_magic
from os.path import basename
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from orchestrator.errors import InputError
from orchestrator.records.locations import is_url, public
from orchestrator.records.workflow import Data, Reading, Source
from orchestrator.tables.readers import delta, signatures, sql, streams, walking
from orchestrator.tables.readers.formats import READERS
from orchestrator.tables.readers.lakes import table_format, tables_holding
from orchestrator.tables.readers.parts import Format, Part, explaining_failure, require_extra

_FORMATS = {extension: name for name, reader in READERS.items() for extension in reader.extensions}
_COMPANIONS = [reader.companion for reader in READERS.values() if reader.companion]
_HIDDEN = re.compile(r"/[._]")
_NO_DATA = re.compile(
    r"(?i)/(readme|licen[cs]e|notice|changelog|manifest|schema|metadata|thumbs|codebook"
    r"|(data[-_ ]?)?(dictionary|description))(\.\w+)?$"
    r"|(\.(md|rst|pdf|docx?|html?|png|jpe?g|svg|py|r|ipynb|sh|sql|ya?ml|toml|ini|names"
    r"|crc|md5|sha\d+|dvc)|_\$folder\$|/_success|/_(common_)?metadata|/_spark_metadata/.*)$"
)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

Keys = tuple[tuple[str, str], ...]


class _File(NamedTuple):
    path: str
    """Its path within its file system."""
    top: int
    """How much of that the user spelled out."""


def list_files(paths: Sequence[str], reading: Source) -> list[Part]:
    """Return a part for each file that `paths` name, once each, in the order of their paths."""
    table = _table_parts(paths, reading)
    if table is not None:
        return [replace(part, files=len(table)) for part in table]
    found: dict[str, _File] = {}
    for path in paths:
        with explaining_failure(f"{public(path)} cannot be listed"):
            found = _expand(path, reading) | found
    locations = sorted(found)
    if not reading.use.replays_release:  # a shell may have expanded the glob
        locations = _without_documents(locations)
    keys = _keys_by_file({name: found[name] for name in locations}, reading)
    unknown = [] if reading.format else [name for name in locations if not _format_of(name)]
    told = {name: signatures.format_of(start) for name, start in _starts(unknown).items()}
    parts = []
    for number, location in enumerate(locations):
        format = _format_of(location) or reading.format or told[location] or "csv"
        companion = _companion(location, format)
        part = Part(location, format, keys=keys[location], companion=companion)
        parts.append(replace(part, number=number, files=len(locations)))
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


def _is_sparks(name: str) -> bool:
    return basename(name).startswith("part-")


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


def _expand(path: str, reading: Reading) -> dict[str, _File]:
    system, inner = fsspec.url_to_fs(path, use_listings_cache=False)
    kind = walking.kind_of(system, inner)
    folder = kind == "directory"
    if kind and not folder:
        _outside_tables(path, system, [inner], set(), [], reading)
        return {path: _File(inner, len(inner))}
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
    found = _outside_tables(path, system, found, searched, seen, reading)
    start = path.find(inner)  # what precedes it may hold a host and a login

    def location(name: str) -> str:
        if not is_url(path):
            return name
        return path[:start] + name if start > 0 else str(system.unstrip_protocol(name))

    files = {location(name): _File(name, top) for name in found}
    data = _data_files(list(files), reading, folder)
    if not data:
        raise InputError(f"{public(path)}: no such file, or no file in it.")
    return {name: files[name] for name in data}


def _outside_tables(
    path: str, system: Any, files: list[str], searched: set[str], seen: list[str], reading: Reading
) -> list[str]:
    """Refuse the files of a table, and leave out those that a stream did not commit."""
    suspects = [name for name in files if _may_be_a_tables(name) or _is_sparks(name)]
    for folder, format in tables_holding(system, suspects, searched, seen).items():
        if reading.use.replays_release and format in ("hudi", "stream"):
            continue
        # The folder may have been reached through a link.
        own = [name for name in suspects if name.startswith(f"{folder}/")] or suspects
        is_local = isinstance(system, LocalFileSystem)
        table = public(folder if is_local else system.unstrip_protocol(folder))
        if format == "stream":
            names = streams.committed_names(system, folder)
            lost = names - set(map(basename, own))
            if lost and any(f"{folder}/".startswith(f"{root}/") for root in searched):
                raise InputError(f"{table} lacks {min(lost)}, which Spark's streaming log lists.")
            failed = {name for name in own if _is_sparks(name) and basename(name) not in names}
            if failed and not seen:
                raise InputError(
                    f"{public(path)} is not in Spark's streaming log of {table}, so a task that "
                    "failed may have written it. Give that folder, or a glob in quotes."
                )
            files = [name for name in files if name not in failed]
        elif any(map(_may_be_a_tables, own)):
            remedy = (
                "Give the table's own folder as the only path, and choose rows with data.filter"
            )
            if format == "hudi":
                remedy = "Hudi is not read: export a snapshot to Parquet, with Spark say"
            raise InputError(
                f"{public(path)} reaches files of the {format.title()} table {table}, "
                f"which can hold deleted and superseded rows. {remedy}."
            )
    return files


def _without_documents(files: list[str]) -> list[str]:
    return [name for name in files if _format_of(name) or not _NO_DATA.search(name)] or files


def _data_files(files: list[str], reading: Reading, in_folder: bool) -> list[str]:
    """Leave out the files that are plainly no tables. Refuse one that may be, but is unlike all."""
    known = [name for name in files if _format_of(name)]
    if reading.use.replays_release:
        known = [name for name in known if _format_of(name) != "jsonl"]
        return known if known and in_folder and reading.format is None else files
    files = _without_documents(files)
    if not (known and in_folder) or reading.format:
        return files
    for name, start in _starts([name for name in files if not _format_of(name)]).items():
        has_extension = re.search(r"\.(?!c\d+$)[^./]*$", name)  # Spark ends some names in .c000
        if signatures.format_of(start) in ("parquet", "arrow") and not has_extension:
            known.append(name)
        elif signatures.may_be_table(start) and not name.endswith(".log"):
            raise InputError(
                f"{public(name)} may be a table, but is not named like {public(known[0])}. To "
                "leave it out, give a glob in quotes. To read it, rename it or set data.format."
            )
    return known


def _starts(locations: list[str]) -> dict[str, bytes]:
    with ThreadPoolExecutor(8) as pool:
        starts = pool.map(lambda name: Part(name, "csv").start(signatures.START), locations)
        return dict(zip(locations, starts, strict=True))


def _keys_by_file(files: dict[str, _File], reading: Reading) -> dict[str, Keys]:
    """Return each file's columns from folders: those below its path, and those that tell it apart.

    A table other than the training data gets all, since only the model's columns are taken.
    """
    if reading.use.replays_release:
        return {name: keys_of(path[top:]) for name, (path, top) in files.items()}
    paths = [file.path for file in files.values()] or [""]
    first, last, shared = min(paths), max(paths), 0
    if isinstance(reading, Data):
        ends = (slash.start() for slash in re.finditer("/", first))
        shared = max((end for end in ends if last.startswith(first[: end + 1])), default=0)
    return {name: keys_of(path[min(top, shared) :]) for name, (path, top) in files.items()}


def keys_of(below: str) -> Keys:
    """Return the columns and values that Hive's `column=value` folders spell out."""
    pairs = (folder.split("=", 1) for folder in below.split("/")[:-1] if "=" in folder[1:])
    found = {unquote(name): "" if v == _NO_VALUE else unquote(v) for name, v in pairs}
    return tuple(found.items())


def folders_of(keys: Iterable[tuple[str, str]]) -> str:
    """Return the folders from which `keys_of` gives these, each with a slash after it."""
    return "".join(f"{quote(name, '')}={quote(value, '') or _NO_VALUE}/" for name, value in keys)
