"""Reading the Parquet files of a Delta or Iceberg table as the table's log says they are to be."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from orchestrator.errors import InputError, quoted
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers import parquet
from orchestrator.tables.readers.parts import Batch, Description, Part, explaining_failure

FIELD_ID = b"PARQUET:field_id"
_DELTA_ID, _DELTA_NAME = b"delta.columnMapping.id", b"delta.columnMapping.physicalName"


@dataclass(frozen=True)
class View:
    """A view says how the rows and columns of one file become those of its table."""

    schema: pa.Schema
    """The table's columns, with their ids and physical names in their metadata."""
    match: Literal["name", "physical name", "id"]
    """What identifies a column in the file."""
    constants: Mapping[str, pa.Scalar]
    """The values of partition columns."""
    deleted: bytes = b""
    """The positions of the deleted rows, as `pack` gives them."""
    defaults: Mapping[str, pa.Scalar] | None = None
    """The values of columns that were added after the file was written, if they are not null."""
    aliases: Mapping[int, Sequence[str]] | None = None
    """The names that each id has in files that were written without ids."""

    @property
    def digest(self) -> str:
        """A hash of all that decides the rows, besides the file's bytes."""
        given = (self.constants, self.defaults or {})
        values = [{n: str(v) for n, v in each.items() if v.is_valid} for each in given]
        columns = [_described(field) for field in self.schema]
        facts = [columns, self.match, sorted(self.constants), values, self.aliases]
        return hashlib.sha256(repr(facts).encode() + self.deleted).hexdigest()

    def source_of(self, field: pa.Field, stored: Sequence[pa.Field]) -> pa.Field | None:
        """Return the one among a file's fields that holds `field`, if any does."""
        facts = field.metadata or {}
        if self.match == "id":
            id = facts.get(FIELD_ID) or facts[_DELTA_ID]
            by_id = {f.metadata[FIELD_ID]: f for f in stored if FIELD_ID in (f.metadata or {})}
            if by_id:
                return by_id.get(id)
            if not self.aliases:
                raise ValueError("its columns have no ids, and the table has no names for them")
            return next((f for f in stored if f.name in self.aliases.get(int(id), ())), None)
        name = facts[_DELTA_NAME].decode() if self.match == "physical name" else field.name
        return next((f for f in stored if f.name.lower() == name.lower()), None)


def _described(field: pa.Field) -> list[object]:
    inner = [_described(field.type.field(at)) for at in range(field.type.num_fields)]
    return [field.name, str(field.type), sorted((field.metadata or {}).items()), inner]


def pack(positions: NDArray[np.int64]) -> bytes:
    gaps = np.diff(np.unique(positions), prepend=0).astype("<i8")
    return zlib.compress(gaps.tobytes()) if len(gaps) else b""


def _unpack(packed: bytes) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(packed) if packed else b"", "<i8").cumsum()


def _sources(part: Part, view: View) -> dict[str, pa.Field]:
    """Return the file's field for each of the table's columns that the file holds."""
    with part.open() as file:
        stored = list(pq.read_schema(file))
        found = {f.name: view.source_of(f, stored) for f in view.schema}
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
    sources, asked = _sources(part, view), set(names)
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
            source = view.source_of(field, stored)
            if source:
                children.append(_converted(array.field(source.name), field.type, view))
            else:
                children.append(pa.nulls(len(array), field.type))
        return pa.StructArray.from_arrays(children, fields=list(type), mask=array.is_null())
    if pa.types.is_timestamp(type) and pa.types.is_timestamp(array.type):
        return array.cast(type, safe=False)  # a file may have nanoseconds that the table has not
    return array.cast(type)
