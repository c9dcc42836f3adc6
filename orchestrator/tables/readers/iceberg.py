"""Planning the read of an Iceberg table, with PyIceberg. Import this only if that is installed."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog.noop import NoopCatalog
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


def parts(location: str, source: Source, notify: Callable[[str], None]) -> list[Part]:
    """Return a part for each file of the table's current snapshot, or else of `source.version`."""
    with explaining_failure(f"The Iceberg table {public(location)} cannot be read"):
        file = location if is_metadata_file(location) else _current(location, source, notify)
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


def _current(folder: str, source: Source, notify: Callable[[str], None]) -> str:
    """Choose a folder's current metadata file. In general only the table's catalog knows it."""
    inside, numbers = join(folder, "metadata"), metadata_files(folder)
    renamed = {name: number for name, number in numbers.items() if name.startswith("v")}
    if len(renamed) == len(numbers):  # such a file gets its name by its commit; the hint can lag
        return join(inside, max(renamed, key=renamed.__getitem__))
    hint = _File(join(inside, "version-hint.text"))
    if hint.exists():
        said = hint.read().decode().strip().removesuffix(".metadata.json")
        for name in numbers:
            if name.removesuffix(".metadata.json") == said:
                return join(inside, name)
    by_number = defaultdict(list)
    for name, number in sorted(numbers.items()):
        by_number[number].append(name)
    last = by_number[max(by_number)]
    # A table that was dropped and made again counts from 0 again, beside the old files.
    doubtful = {*last, *by_number[min(by_number)]}
    doubtful.update(name for names in by_number.values() if names[1:] for name in names)
    remedy = "Give the path of the metadata file that its catalog names"
    if len({_metadata(join(inside, name)).table_uuid for name in doubtful}) > 1:
        raise ValueError(f"the folder has the metadata of more than one table. {remedy}")
    if last[1:]:
        raise ValueError(f"only one of {' and '.join(last)} can have been committed. {remedy}")
    if source.version is None:
        notify(
            f"{public(folder)} is read as of {last[0]}, its latest metadata file. A failed commit "
            f"can leave such a file. {remedy}, to be sure."
        )
    return join(inside, last[0])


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
