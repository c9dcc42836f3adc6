"""Delta tables. The oracle is deltalake's own engine, which shares no code with our reader."""

import json
import os
import shutil
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

import orchestrator
from orchestrator import InputError
from orchestrator.records.workflow import Source
from orchestrator.tables.readers import parquet
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.surveying.survey import survey
from tests.tables.lakes import (
    commit,
    delete_with_a_vector,
    in_order,
    logged,
    needing,
    numbered,
    rows_of,
)

pytestmark = pytest.mark.extras


def oracle(folder, version=None):
    return in_order(pa.table(DeltaTable(folder, version).scan()).to_pylist())


def with_fields(folder, change):
    metadata = logged(folder, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"] = change(schema["fields"])
    return {"metaData": metadata | {"schemaString": json.dumps(schema)}}


def test_each_version_has_its_own_rows_and_columns(tmp_path):
    write_deltalake(tmp_path, numbered(0, 50))
    DeltaTable(tmp_path).delete("n < 10")
    DeltaTable(tmp_path).create_checkpoint()
    later = numbered(50, 60).append_column("new", pa.array(["a"] * 10))
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert [len(rows_of(tmp_path, version=v)) for v in (0, 1, 2, None)] == [50, 40, 50, 50]
    for version in (0, 1, None):
        assert rows_of(tmp_path, version=version) == oracle(tmp_path, version)
    with pytest.raises(InputError, match="cannot be read at version 9"):
        rows_of(tmp_path, version=9)
    DeltaTable(tmp_path).delete()
    with pytest.raises(InputError, match="the table has no rows"):
        rows_of(tmp_path)


@pytest.mark.parametrize("mode", ["none", "name", "id"])
def test_partition_values_keep_their_types(tmp_path, mode):
    keys = {
        "a b": ["x y/%20", "007", None],
        "day": [date(2024, 1, 3), None, date(1969, 1, 1)],
        "at": [datetime(2020, 1, 1, 1, 2, 3, 4, UTC)] * 3,
        "price": [Decimal("1.50"), Decimal("2.25"), None],
        "flag": [True, False, None],
    }
    table = pa.table({"n": [1, 2, 3], "inner": [{"v": 1.5}, None, {"v": None}]} | keys)
    mapping = {"delta.columnMapping.mode": mode}
    write_deltalake(tmp_path / "t u", table, partition_by=list(keys), configuration=mapping)
    assert rows_of(tmp_path / "t u") == table.to_pylist()


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_and_dropped_columns_follow_the_mapping(tmp_path, mode):
    write_deltalake(tmp_path, numbered(0, 5), configuration={"delta.columnMapping.mode": mode})

    def change(fields):
        n, x, y = fields
        fresh = {"delta.columnMapping.id": 4, "delta.columnMapping.physicalName": "col-new"}
        return [n, x | {"name": "y"}, y | {"name": "x", "metadata": fresh}]

    changed = with_fields(tmp_path, change)
    changed["metaData"]["configuration"]["delta.columnMapping.maxColumnId"] = "4"
    commit(tmp_path, changed)
    expected = [{"n": r["n"], "y": r["x"], "x": None} for r in numbered(0, 5).to_pylist()]
    assert rows_of(tmp_path) == expected == oracle(tmp_path)


def test_widened_columns_and_unknown_features(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": pa.array([1, 2], pa.int32())}))
    wider = with_fields(tmp_path, lambda fields: [fields[0] | {"type": "long"}])
    commit(tmp_path, needing("typeWidening"), wider)
    pq.write_table(pa.table({"n": [2**40]}), tmp_path / "more.parquet")
    size = (tmp_path / "more.parquet").stat().st_size
    more = {"path": "more.parquet", "size": size, "stats": None}
    commit(tmp_path, {"add": logged(tmp_path, "add") | more})
    assert rows_of(tmp_path) == [{"n": 1}, {"n": 2}, {"n": 2**40}]
    commit(tmp_path, needing("fromTheFuture"))
    with pytest.raises(InputError, match="fromTheFuture"):
        rows_of(tmp_path)


def test_deletion_vectors_hold_across_the_pieces_of_a_file(tmp_path, monkeypatch):
    gone = [0, 9, *range(10, 20), 25, 61]
    table = numbered(0, 100).append_column("key", pa.array(["a b/%"] * 100))
    groups = WriterProperties(max_row_group_size=10)
    write_deltalake(tmp_path / "t", table, partition_by="key", writer_properties=groups)
    delete_with_a_vector(tmp_path / "t", gone)
    expected = [row for row in table.to_pylist() if row["n"] not in gone]
    assert rows_of(tmp_path / "t") == expected == oracle(tmp_path / "t")
    os.symlink(shutil.copytree(tmp_path / "t", folder := tmp_path / "a b"), tmp_path / "link")
    assert rows_of(folder) == rows_of(tmp_path / "link") == expected
    monkeypatch.setattr(parquet, "_PART_CELLS", 1)
    (part,) = list_files([str(folder)], Source())
    pieces = survey(part, None, Source()).pieces
    batches = [batch for piece in pieces for batch in read(piece, None, Source(), ["n"])]
    found = {b.first_row + at: n for b in batches for at, n in enumerate(b.table["n"].to_pylist())}
    assert (len(pieces), found) == (10, dict(enumerate(row["n"] for row in expected)))
    only_keys = [b.table.num_rows for b in read(part, None, Source(), ["key"])]
    assert sum(only_keys) == len(expected)


@pytest.mark.thorough
def test_no_cache_hides_a_deletion_that_changes_no_data_file(tmp_path, train):
    write_deltalake(folder := tmp_path / "t", numbered(0, 100))
    assert train(folder, "y", drop="n", rounds=1).manifest.result.rows["train"] == 100
    delete_with_a_vector(folder, [3, 4])
    assert train(folder, "y", drop="n", rounds=1).manifest.result.rows["train"] == 98


@pytest.mark.parametrize(
    "path", ["", "lake", "lake/t/*/*.parquet", "lake/t/k=a", "**/*.parquet", "lake/*", "link", None]
)
def test_a_tables_files_are_never_read_as_plain_files(tmp_path, path):
    table = numbered(0, 4).append_column("k", pa.array(list("aabb")))
    write_deltalake(tmp_path / "lake/t", table, partition_by="k")
    os.symlink(tmp_path / "lake/t/k=a", tmp_path / "link")
    given = next(tmp_path.glob("lake/t/k=a/*")) if path is None else tmp_path / path
    with pytest.raises(InputError, match=f"files of the Delta table {tmp_path}/lake/t,"):
        rows_of(given)


def test_refusals(tmp_path, monkeypatch):
    write_deltalake(folder := tmp_path / "t", numbered(0, 4))
    pq.write_table(numbered(0, 4), plain := tmp_path / "t.parquet")
    assert len(rows_of(plain)) == 4
    with pytest.raises(InputError, match="must be the only path"):
        orchestrator.show([plain, folder])
    with pytest.raises(InputError, match=r"version is set, but .* is no Delta or Iceberg table"):
        orchestrator.show(plain, version=0)
    with pytest.raises(InputError, match="version is set, but there is no path"):
        orchestrator.show(numbered(0, 4), version=0)
    with pytest.raises(InputError, match="takes a % in a table's path for an escape"):
        rows_of(shutil.copytree(folder, tmp_path / "%74"))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="is a Delta table, and reading it needs the delta extra"):
        rows_of(folder)
