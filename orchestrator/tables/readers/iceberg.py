"""Planning the read of an Iceberg table, with PyIceberg. Import this only if that is installed."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import ValidationError
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from orchestrator.errors import InputError
from orchestrator.records.locations import join, parent, public
from orchestrator.records.workflow import Source
from orchestrator.tables.readers.lakes import is_metadata_file, metadata_files, pack_positions
from orchestrator.tables.readers.parts import Part, SourceVersion, View, explaining_failure


class _File(InputFile):
    """A file that PyIceberg reads through fsspec, and so with the credentials of all others."""

    def __len__(self) -> int:
        return len(self.read())

    def exists(self) -> bool:
        system, path = fsspec.url_to_fs(self.location, use_listings_cache=False)
        return bool(system.exists(path))

    def read(self) -> bytes:
        system, path = fsspec.url_to_fs(self.location, use_listings_cache=False)
        return bytes(system.cat_file(path))

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self.read())


class _Files(FileIO):
    """The files of a table. Its metadata has absolute paths, which a copy has left behind."""

    def __init__(self, written: str, actual: str) -> None:
        super().__init__()
        self._written, self._actual = join(written, ""), actual

    def locate(self, path: str) -> str:
        inside = path.removeprefix(self._written)
        return path if inside == path else join(self._actual, inside)

    def new_input(self, location: str) -> _File:
        return _File(self.locate(location))

    def new_output(self, location: str) -> Any:
        raise PermissionError("a source is only read")

    def delete(self, location: Any) -> None:
        raise PermissionError("a source is only read")


def parts(location: str, source: Source) -> list[Part]:
    """Return a part for each file of the table's current snapshot, or else of `source.version`."""
    with explaining_failure(f"The Iceberg table {public(location)} cannot be read"):
        file = location if is_metadata_file(location) else _chosen(location, source)
        metadata, folder = _metadata(file), parent(parent(file))
        at_home = parent(file).endswith("/metadata")
        files = _Files(metadata.location, folder if at_home else metadata.location)
        table = StaticTable(("table",), metadata, file, files, NoopCatalog("none"))
        if source.version is not None and not table.snapshot_by_id(source.version):
            raise ValueError(f"it has no snapshot {source.version}, which may have expired")
        scan = table.scan(snapshot_id=source.version)
        snapshot, schema = scan.snapshot(), scan.projection()
        if source.schema_id is not None:
            if source.schema_id not in table.schemas():
                raise ValueError(f"it has no schema {source.schema_id}")
            schema = table.schemas()[source.schema_id]
        tasks = sorted(scan.plan_files(), key=lambda task: task.file.file_path)
        if not snapshot or not tasks:
            raise InputError(f"{public(location)}: the table has no rows.")
        whole = SourceVersion(location, "iceberg", snapshot.snapshot_id, schema.schema_id)
        columns, deleted = schema_to_pyarrow(schema), _deleted(tasks, files)
        aliases = dict(_aliases(table.name_mapping() or ()))
        types = {field.field_id: columns.field(field.name) for field in schema.fields}
        defaults = {
            field.name: pa.scalar(field.initial_default, types[field.field_id].type)
            for field in schema.fields
            if field.initial_default is not None
        }
        found = []
        for number, data in enumerate(task.file for task in tasks):
            if data.file_format != "PARQUET":
                raise ValueError(f"it has {data.file_format.value} files, and only Parquet is read")
            # As the format asks, a partition's value stands in only for a column that a file lacks.
            absent = dict(defaults)
            for at, field in enumerate(table.specs()[data.spec_id].fields):
                column, value = types.get(field.source_id), data.partition[at]
                if column and isinstance(field.transform, IdentityTransform):
                    absent[column.name] = pa.scalar(value, column.type)
            view = View(columns, "id", {}, deleted.get(data.file_path, b""), absent, aliases)
            path = files.locate(data.file_path)
            found.append(Part(path, "iceberg", number=number, whole=whole, view=view))
    return found


def _metadata(file: str) -> TableMetadata:
    return FromInputFile.table_metadata(_File(file))


def _chosen(folder: str, source: Source) -> str:
    """Choose a folder's metadata file, if its content leaves no doubt about the rows.

    In general only the catalog knows which file was committed. A failed commit leaves one like any
    other, and a table that is registered or made again may go on from any file, or count from 0.
    """
    inside, numbers = join(folder, "metadata"), metadata_files(folder)
    names = sorted(numbers, key=lambda name: (numbers[name], name), reverse=True)

    def read(name: str) -> TableMetadata:
        return _metadata(join(inside, name))

    if all(name.startswith("v") for name in names):  # the commit is the rename; the hint can lag
        return join(inside, names[0])
    if source.version is not None:  # a snapshot has the same rows in each file that lists it
        for name in names:
            with suppress(ValidationError):  # a writer died in the middle of it
                if _lists(read(name), source):
                    return join(inside, name)
        return join(inside, names[0])
    chosen = _hinted(inside, names)
    is_hinted, chosen = bool(chosen), chosen or names[0]
    ours, counts = read(chosen), Counter(numbers.values())
    for name in names:
        is_ancestor = numbers[name] < numbers[chosen] and counts[numbers[name]] == 1
        if name == chosen or (is_hinted and is_ancestor and not name.startswith("v")):
            continue
        theirs = read(name)
        is_older = theirs.last_updated_ms <= ours.last_updated_ms
        is_empty = theirs.current_snapshot() is None and theirs.table_uuid == ours.table_uuid
        if not (_state(theirs) == _state(ours) or (is_older and (is_hinted or is_empty))):
            raise ValueError(
                f"{chosen} and {name} give different rows, and only its catalog knows which was "
                "committed. Give the path of the metadata file that the catalog names "
                "(table.metadata_location in PyIceberg), or set version to a snapshot's id. If no "
                f"commit has failed, that file is likely {public(join(inside, names[0]))}"
            )
    return join(inside, chosen)


def _lists(metadata: TableMetadata, source: Source) -> bool:
    snapshots = [snapshot.snapshot_id for snapshot in metadata.snapshots]
    schemas = [schema.schema_id for schema in metadata.schemas]
    return source.version in snapshots and source.schema_id in (None, *schemas)


def _hinted(inside: str, names: list[str]) -> str | None:
    """Return the file that version-hint.text names. It was committed, but maybe not last."""
    hint = _File(join(inside, "version-hint.text"))
    said = hint.read().decode().strip().removesuffix(".metadata.json") if hint.exists() else None
    return next((name for name in names if name.removesuffix(".metadata.json") == said), None)


def _state(metadata: TableMetadata) -> object:
    return metadata.current_snapshot_id, metadata.schema()


def _aliases(mapped: Iterable[Any]) -> Iterator[tuple[int, list[str]]]:
    for field in mapped:
        yield field.field_id, list(field.names)
        yield from _aliases(field.fields)


def _deleted(tasks: list[FileScanTask], files: _Files) -> dict[str, bytes]:
    """Return the deleted rows of each data file, from position deletes and deletion vectors."""
    applies, found = defaultdict(set), defaultdict(list)
    for task in tasks:
        for deletes in task.delete_files:
            applies[deletes.file_path, deletes.file_format].add(task.file.file_path)
    for (path, format), targets in applies.items():
        content = files.new_input(path).read()
        if format == "PUFFIN":
            for vector in deletion_vectors_from_puffin_file(PuffinFile(content)):
                if vector.referenced_data_file in targets:
                    found[vector.referenced_data_file].append(vector.to_vector().to_numpy())
        elif format == "PARQUET":
            names = ["file_path", "pos"]
            rows = pq.ParquetFile(pa.BufferReader(content), read_dictionary=names[:1]).read(names)
            for target in targets:
                found[target].append(rows.filter(pc.field("file_path") == target)["pos"].to_numpy())
        else:
            raise ValueError(f"it has {format.value} delete files, and only Parquet is read")
    return {
        target: pack_positions(np.concatenate(positions)) for target, positions in found.items()
    }
