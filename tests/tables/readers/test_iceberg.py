"""Iceberg tables. The oracle is PyIceberg's own scan, which reads the files in its own way."""

import json
import shutil
import struct
import sys
import uuid
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType, StringType
from pyroaring import BitMap

from orchestrator import InputError
from orchestrator.api.recorded import names_a_run
from tests.tables.lakes import catalog, in_order, numbered, rows_of

pytestmark = [pytest.mark.extras, pytest.mark.thorough]
DOUBTFUL = "only its catalog knows .* Give the path of the metadata file"


@pytest.fixture
def lake(tmp_path):
    with catalog(tmp_path) as found:
        yield found


@pytest.fixture
def table(lake):
    made = lake.create_table("lake.t", numbered(0, 1).schema)
    made.append(numbered(0, 50))
    return made


def path(location):
    return Path(location.removeprefix("file://"))


def oracle(table, snapshot=None):
    return in_order(table.scan(snapshot_id=snapshot).to_arrow().to_pylist())


def add_deletes(table, file, content, format):
    """Commit a delete file, which PyIceberg has no call for."""
    entry = DataFile.from_args(
        content=content,
        file_path=f"file://{file}",
        file_format=format,
        partition=Record(),
        record_count=2,
        file_size_in_bytes=file.stat().st_size,
    )
    entry.spec_id = 0
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(entry)


def test_snapshots_and_schema_changes(lake):
    narrow = pa.schema({"n": pa.int32(), "x": pa.float32(), "y": pa.float64()})
    table = lake.create_table("lake.t", narrow)
    table.append(numbered(0, 50).cast(narrow))
    first, folder = table.current_snapshot().snapshot_id, path(table.location())
    table.delete("n < 10")
    with table.update_schema() as schema:
        schema.update_column("n", LongType()).update_column("x", DoubleType())
        schema.delete_column("y")
    with table.update_schema() as schema:
        schema.rename_column("x", "z").add_column("y", StringType())
    table.append(pa.table({"n": [2**40], "z": [0.1], "y": ["new"]}))
    assert rows_of(table.metadata_location) == oracle(table)
    assert [row["y"] for row in rows_of(table.metadata_location)] == [None] * 40 + ["new"]
    assert rows_of(folder, version=first) == numbered(0, 50).cast(narrow).to_pylist()
    with pytest.raises(InputError, match="it has no snapshot 5"):
        rows_of(folder, version=5)
    assert not names_a_run(table.metadata_location)


def test_partitions_of_a_spec_that_changes(lake):
    rows = pa.table(
        {
            "n": [1, 2, 3],
            "key": ["a b/%", "007", None],
            "day": [date(2024, 1, 3), None, date(1969, 1, 1)],
            "at": [datetime(2020, 1, 1, 1, 2, 3, 4, UTC)] * 3,
            "price": [Decimal("1.50"), Decimal("2.25"), None],
        }
    )
    table = lake.create_table("lake.t", rows.schema)
    table.append(rows[:1])
    with table.update_spec() as spec:
        for name in rows.column_names[1:]:
            spec.add_identity(name)
    table.append(rows[1:])
    assert rows_of(table.metadata_location) == rows.to_pylist()
    # Files that came from Hive have neither ids nor their partition columns.
    hive = path(table.location()) / "hive.parquet"
    pq.write_table(pa.table({"n": [4]}), hive)
    entry = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=str(hive),
        file_format=FileFormat.PARQUET,
        partition=Record("k", 1, 5, Decimal("3.10")),
        record_count=1,
        file_size_in_bytes=hive.stat().st_size,
    )
    entry.spec_id = table.spec().spec_id
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(entry)
    with pytest.raises(InputError, match="its columns have no ids"):
        rows_of(table.metadata_location)
    with table.transaction() as change:
        mapping = table.schema().name_mapping.model_dump_json()
        change.set_properties({"schema.name-mapping.default": mapping})
    last = [4, "k", date(1970, 1, 2), datetime(1970, 1, 1, 0, 0, 0, 5, UTC), Decimal("3.10")]
    assert list(rows_of(table.metadata_location)[-1].values()) == last


@pytest.mark.parametrize("format", [FileFormat.PARQUET, FileFormat.PUFFIN])
def test_position_deletes_and_deletion_vectors(table, format):
    (data,) = (task.file.file_path for task in table.scan().plan_files())
    file = path(table.location()) / "data/deletes"
    if format == FileFormat.PARQUET:
        pq.write_table(pa.table({"file_path": [data, data, "other"], "pos": [0, 7, 8]}), file)
    else:
        bitmap = b"\xd1\xd3\x39\x64" + struct.pack("<QI", 1, 0) + BitMap([0, 7]).serialize()
        blob = struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        about = {"type": "deletion-vector-v1", "fields": [], "offset": 4, "length": len(blob)}
        about |= {"snapshot-id": -1, "sequence-number": -1}
        about["properties"] = {"referenced-data-file": data, "cardinality": "2"}
        footer = json.dumps({"blobs": [about]}).encode()
        file.write_bytes(b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0))
        file.write_bytes(file.read_bytes() + b"PFA1")
    add_deletes(table, file, DataFileContent.POSITION_DELETES, format)
    table.append(numbered(50, 60))
    found = rows_of(table.metadata_location)
    assert found == oracle(table)
    assert [row["n"] for row in found] == [n for n in range(60) if n not in (0, 7)]
    moved = shutil.move(path(table.location()), file.parents[2] / "moved")
    assert rows_of(moved / "metadata" / path(table.metadata_location).name) == found


def test_equality_deletes_are_refused_by_name(table):
    pq.write_table(pa.table({"n": [1, 2]}), file := path(table.location()) / "data/equal.parquet")
    add_deletes(table, file, DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET)
    with pytest.raises(InputError, match="equality deletes"):
        rows_of(table.metadata_location)


def test_a_folder_is_read_while_its_files_agree_on_the_rows(table):
    with table.transaction() as change:
        change.set_properties(owner="ann")
    assert rows_of(table.location()) == oracle(table)
    with table.update_schema() as schema:
        schema.rename_column("x", "z")
    with pytest.raises(InputError, match=DOUBTFUL):
        rows_of(table.location())


def test_a_refusal_names_a_file_that_can_be_read(table):
    table.append(numbered(50, 60))
    with pytest.raises(InputError, match=DOUBTFUL) as refusal:
        rows_of(table.location())
    assert rows_of(str(refusal.value).split()[-1].rstrip(".")) == oracle(table)


def test_a_failed_commit_is_never_read(table, lake):
    committed, folder = table.metadata_location, path(table.location())
    table.append(numbered(50, 60))
    lake.drop_table("lake.t")
    table = lake.register_table("lake.t", committed)
    with pytest.raises(InputError, match=DOUBTFUL):
        rows_of(folder)
    (folder / f"metadata/00003-{uuid.uuid4()}.metadata.json").write_text('{"format-')
    snapshot = table.current_snapshot().snapshot_id
    assert rows_of(folder, version=snapshot) == rows_of(committed) == oracle(table)


def test_a_hint_counts_until_a_later_file_differs(table):
    folder, earlier = path(table.location()), path(table.metadata_location)
    table.append(numbered(50, 60))
    shutil.copy(earlier, earlier.with_name(f"00002-{uuid.uuid4()}.metadata.json"))
    (folder / "metadata/version-hint.text").write_text(path(table.metadata_location).name)
    assert rows_of(folder) == oracle(table)
    table.delete("n < 10")
    with pytest.raises(InputError, match=DOUBTFUL):
        rows_of(folder)


@pytest.mark.parametrize("hinted", [False, True])
def test_a_table_that_was_made_again_is_not_read_as_the_dropped_one(table, lake, hinted):
    folder = path(table.location())
    with table.transaction() as change:
        change.set_properties(owner="ann")
    if hinted:
        (folder / "metadata/version-hint.text").write_text(path(table.metadata_location).name)
    lake.drop_table("lake.t")
    table = lake.create_table("lake.t", numbered(0, 1).schema)
    with pytest.raises(InputError, match=DOUBTFUL):
        rows_of(folder)
    table.append(numbered(0, 5))
    assert rows_of(folder, version=table.current_snapshot().snapshot_id) == oracle(table)


def test_a_hadoop_table_is_read_until_a_catalog_takes_it_over(table, lake):
    table.append(numbered(50, 60))
    inside = path(table.metadata_location).parent
    for number, file in enumerate(sorted(inside.glob("*.json")), 8):
        file.rename(inside / f"v{number}.metadata.json")
    (inside / "version-hint.text").write_text("9")
    assert len(rows_of(inside.parent)) == 60
    lake.drop_table("lake.t")
    table = lake.register_table("lake.t", f"file://{inside}/v10.metadata.json")
    table.delete("n < 10")
    with pytest.raises(InputError, match=DOUBTFUL):
        rows_of(inside.parent)
    assert rows_of(inside.parent, version=table.current_snapshot().snapshot_id) == oracle(table)


def test_its_files_are_never_read_as_plain_files(table, monkeypatch):
    folder = path(table.location())
    for given in (folder / "data", folder / "data/*.parquet", folder.parent):
        with pytest.raises(InputError, match=f"files of the Iceberg table {folder},"):
            rows_of(given)
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(InputError, match="needs the iceberg extra"):
        rows_of(folder)


def test_a_replay_has_the_schema_that_was_current(table, train, replay):
    with table.update_schema() as schema:  # this makes no snapshot
        schema.rename_column("x", "z")
    run = train(table.metadata_location, "y", drop="n", rounds=2)
    with table.update_schema() as schema:
        schema.rename_column("z", "w")
    assert "w" in train(table.metadata_location, "y", drop="n", rounds=2).booster.feature_names
    table.append(numbered(50, 60).rename_columns(["n", "w", "y"]))
    verdict = replay(run, data=table.location(), workers=1)
    assert (verdict.identical, verdict.changes) == (True, [])
