"""What Delta and Iceberg tables share: recognising their folders, and reading their files.

Neither needs the format's library. `delta.py` and `iceberg.py` read the log, and give each Parquet
file a view that says which of its rows and columns are the table's.
"""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from numpy.typing import NDArray

from orchestrator.errors import InputError, quoted
from orchestrator.records.locations import join, public
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers import parquet, streams
from orchestrator.tables.readers.parts import (
    Batch,
    Description,
    Part,
    View,
    explaining_failure,
    in_other_case,
)
from orchestrator.tables.readers.walking import is_web

TableFormat = Literal["delta", "iceberg", "hudi", "stream"]
_LOGS: dict[str, TableFormat] = {
    ".hoodie": "hudi",
    streams.LOG: "stream",
    "metadata": "iceberg",
    "_delta_log": "delta",
}
"""The folder that marks each format. A table that has several is of the last."""

FIELD_ID = b"PARQUET:field_id"
_DELTA_ID, _DELTA_NAME = b"delta.columnMapping.id", b"delta.columnMapping.physicalName"
_METADATA = r"(?:v(\d+)|(\d+)-[0-9a-f-]{36})(?:\.gz)?\.metadata\.json"
_MARK = re.compile(
    rf"(.*?)/(_delta_log/.+|metadata/{_METADATA}(?:\.gz)?"
    rf"|\.hoodie/hoodie\.properties|{streams.LOG}/{streams.BATCH})"
)


def is_metadata_file(location: str) -> bool:
    return public(location).endswith(".metadata.json")


def _children(system: Any, folder: str) -> list[str]:
    try:
        return list(system.ls(folder, detail=False))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _marked(names: Iterable[str]) -> dict[str, TableFormat]:
    """Return the tables whose log or metadata is among these files."""
    marks = {(m[1], m[2].partition("/")[0]) for m in filter(None, map(_MARK.fullmatch, names))}
    return {table: _LOGS[log] for log in _LOGS for table, own in marks if own == log}


def _format_at(system: Any, folder: str) -> TableFormat | None:
    if is_web(system):
        return None
    names = (name for log in _LOGS for name in _children(system, join(folder, log)))
    return next(iter(_marked(names).values()), None)


def table_format(location: str) -> TableFormat | None:
    """Return the format of the Delta or Iceberg table that `location` names, if it names one."""
    if is_metadata_file(location):
        return "iceberg"
    system, path = fsspec.url_to_fs(location, use_listings_cache=False)
    format = _format_at(system, path) if not is_web(system) and system.isdir(path) else None
    return format if format in ("delta", "iceberg") else None


def metadata_files(folder: str) -> dict[str, int]:
    """Return the number of each metadata file of an Iceberg table, by its name."""
    system, path = fsspec.url_to_fs(join(folder, "metadata"), use_listings_cache=False)
    names = (re.fullmatch(_METADATA, name.rpartition("/")[2]) for name in _children(system, path))
    found = {name[0]: int(name[1] or name[2]) for name in names if name}
    if not found:
        raise ValueError("it has no file whose name ends in .metadata.json")
    return found


def tables_holding(
    system: Any, files: Iterable[str], searched: Iterable[str], seen: Iterable[str]
) -> dict[str, TableFormat]:
    """Return the tables in which `files` lie. `seen` are all files below the folders `searched`."""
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
    return {folder: format for folder, format in sorted(reached.items()) if format}


def _upwards(folder: str) -> list[str]:
    """Return a folder and all that hold it, the innermost first."""
    steps = folder.split("/")
    return [name for end in range(len(steps), 0, -1) if (name := "/".join(steps[:end]))]


def pack_positions(positions: NDArray[np.int64]) -> bytes:
    gaps = np.diff(np.unique(positions), prepend=0).astype("<i8")
    return zlib.compress(gaps.tobytes()) if len(gaps) else b""


def _unpack(packed: bytes) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(packed) if packed else b"", "<i8").cumsum()


def _source_of(view: View, field: pa.Field, stored: Sequence[pa.Field]) -> pa.Field | None:
    """Return the one among a file's fields that holds `field`, if any does."""
    facts = field.metadata or {}
    if view.match == "id":
        id = facts.get(FIELD_ID) or facts[_DELTA_ID]
        by_id = {f.metadata[FIELD_ID]: f for f in stored if FIELD_ID in (f.metadata or {})}
        if by_id:
            return by_id.get(id)
        if not view.aliases:
            raise ValueError("its columns have no ids, and the table has no names for them")
        return next((f for f in stored if f.name in view.aliases.get(int(id), ())), None)
    name = facts[_DELTA_NAME].decode() if view.match == "physical name" else field.name
    return next((f for f in stored if f.name.lower() == name.lower()), None)


def _sources(part: Part, view: View) -> dict[str, pa.Field]:
    """Return the file's field for each of the table's columns that the file holds."""
    with part.open() as file:
        stored = list(pq.read_schema(file))
        found = {f.name: _source_of(view, f, stored) for f in view.schema}
    return {n: field for n, field in found.items() if field and n not in view.constants}


def _constant(view: View, field: pa.Field) -> pa.Scalar:
    values = {**(view.defaults or {}), **view.constants}
    return values.get(field.name, pa.scalar(None, field.type))


def describe(part: Part) -> Description:
    assert part.view
    view, deleted = part.view, _unpack(part.view.deleted)
    stored, sources = parquet.describe(part), _sources(part, view)
    if len(deleted) and not 0 <= deleted[0] <= deleted[-1] < stored.rows:
        raise InputError(f"{part.name}: the table deletes rows that the file does not have.")
    types = {}
    for field in view.schema:
        source = sources.get(field.name)
        if source:
            filled = stored.types.get(source.name) != pa.null()
        else:
            filled = _constant(view, field).is_valid
        types[field.name] = field.type if filled else pa.null()
    pieces = [
        replace(piece, deleted_before=int(deleted.searchsorted(piece.first_row)))
        for piece in stored.pieces
    ]
    pieces = [replace(p, first_row=p.first_row - p.deleted_before) for p in pieces]
    return Description(types, stored.rows - len(deleted), pieces, set())


def batches(part: Part, reading: Reading, names: Sequence[str]) -> Iterator[Batch]:
    """Yield the rows that are not deleted. Only those are counted in row numbers."""
    assert part.view
    view, deleted, row = part.view, _unpack(part.view.deleted), part.first_row
    sources, asked = _sources(part, view), {*names, *in_other_case(view.schema.names, names)}
    fields = [field for field in view.schema if field.name in asked]
    wanted = [sources[field.name].name for field in fields if field.name in sources]
    whole = replace(part, first_row=part.first_row + part.deleted_before)
    for batch in parquet.batches(whole, reading, wanted or [""]):
        table, start = batch.table, batch.first_row
        keep = np.ones(table.num_rows, bool)
        low, high = deleted.searchsorted([start, start + len(keep)])
        keep[deleted[low:high] - start] = False
        columns, count = {}, int(keep.sum())
        for field in fields:
            with explaining_failure(f"{part.name}, column {quoted(field.name)}"):
                source = sources.get(field.name)
                if source:
                    array = table[source.name].combine_chunks()
                    array = array.filter(keep) if high > low else array
                    columns[field.name] = _converted(array, field.type, view)
                else:
                    columns[field.name] = pa.repeat(_constant(view, field), count)
        if count:
            yield Batch(part, pa.table(columns), row)
        row += count


def _converted(array: pa.Array, type: pa.DataType, view: View) -> pa.Array:
    """Give a stored column the table's type, which may be wider or have other inner fields."""
    if pa.types.is_struct(type):
        stored, children = list(array.type), []
        for field in type:
            source = _source_of(view, field, stored)
            if source:
                children.append(_converted(array.field(source.name), field.type, view))
            else:
                children.append(pa.nulls(len(array), field.type))
        return pa.StructArray.from_arrays(children, fields=list(type), mask=array.is_null())
    if pa.types.is_timestamp(type) and pa.types.is_timestamp(array.type):
        return array.cast(type, safe=False)  # a file may have nanoseconds that the table has not
    return array.cast(type)
