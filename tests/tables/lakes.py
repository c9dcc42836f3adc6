"""Writing Delta, Iceberg and SQLite tables, and reading any source back as Python rows."""

import base64
import json
import sqlite3
import struct
import zlib
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from orchestrator.records.workflow import Source
from orchestrator.tables.local import LocalSource


def numbered(start, stop):
    n = np.arange(start, stop)
    x = np.sin(n)
    return pa.table({"n": n, "x": x, "y": 2 * x + np.cos(7 * n) / 10})


def in_order(rows):
    return sorted(rows, key=lambda row: row["n"])


def rows_of(path, **options):
    source = LocalSource(Source(path=str(path), **options), None)
    rows = [
        row for batch in source.batches(source.columns.names) for row in batch.table.to_pylist()
    ]
    assert len(rows) == source.rows
    return in_order(rows)


def logged(folder, kind):
    logs = sorted((folder / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    return [action[kind] for action in actions if kind in action][-1]


def commit(folder, *actions):
    """Write a commit as Spark would, for the changes that deltalake cannot make."""
    version = len(list((folder / "_delta_log").glob("*.json")))
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def needing(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def delete_with_a_vector(folder, positions):
    """Delete rows of the last file, as the protocol's "Deletion Vector Format" lays down."""
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    framed = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / "deletion_vector_00000000-0000-0000-0000-000000000000.bin").write_bytes(framed)
    vector = {"storageType": "u", "pathOrInlineDv": base64.b85encode(bytes(16)).decode()}
    vector |= {"offset": 1, "sizeInBytes": len(bitmap), "cardinality": len(positions)}
    add = logged(folder, "add")
    remove = {"remove": {"path": add["path"], "dataChange": True}}
    commit(folder, needing("deletionVectors"), remove, {"add": add | {"deletionVector": vector}})


@contextmanager
def catalog(folder, warehouse=None, **properties):
    from pyiceberg.catalog.sql import SqlCatalog

    warehouse = warehouse or f"file://{folder}"
    found = SqlCatalog("c", uri=f"sqlite:///{folder}/catalog.db", warehouse=warehouse, **properties)
    try:
        found.create_namespace("lake")
        yield found
    finally:
        found.engine.dispose()


def write_sqlite(path, table, name="t"):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(table.column_names)})")
        marks = ", ".join("?" * table.num_columns)
        rows = zip(*table.to_pydict().values(), strict=True)
        connection.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)
    return path
