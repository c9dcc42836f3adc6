"""Whole operations on Delta, Iceberg and SQL sources."""

import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from deltalake import DeltaTable, write_deltalake

import orchestrator
from orchestrator import InputError, Manifest
from orchestrator.display.text import run_lines
from tests.clusters import command_json, notices
from tests.deploy.certificates import Authority
from tests.minio import KEY, SECRET, Minio
from tests.postgres import PASSWORD, postgres
from tests.tables.lakes import catalog, delete_with_a_vector, numbered, write_sqlite

pytestmark = [pytest.mark.extras, pytest.mark.thorough]
ALL = "SELECT * FROM t"


def mixed(rows=20_000):
    rng, start = np.random.default_rng(0), datetime(2020, 1, 1, tzinfo=UTC)
    whole = rng.integers(-(10**6), 10**6, rows).tolist()
    columns = {
        "x": pa.array(rng.normal(size=rows)),
        "small": pa.array(rng.normal(size=rows), pa.float32()),
        "whole": pa.array(whole),
        "word": pa.array(rng.choice(["Zürich", "007", "NA", " a b"], rows)),
        "flag": pa.array(rng.random(rows) < 0.5),
        "day": pa.array([date(2020, 1, 1) + timedelta(w % 999) for w in whole]),
        "moment": pa.array([start + timedelta(seconds=99.000001 * w) for w in whole]),
        "price": pa.array([Decimal(w).scaleb(-2) for w in whole], pa.decimal128(12, 2)),
        "nothing": pa.nulls(rows, pa.string()),
    }
    gappy = {
        n: c.take(pa.array(range(rows), mask=rng.random(rows) < 0.1)) for n, c in columns.items()
    }
    return pa.table({"n": np.arange(rows) + 2**60, "y": rng.normal(size=rows)} | gappy)


@pytest.mark.slow
def test_the_same_rows_have_one_dataset_id(tmp_path, train, store):
    rows, options = mixed(), {"id": "n", "keep": ["price"], "rounds": 1, "workers": 3}

    def id_of(source, **more):
        return train(source, "y", **options | more).manifest.result.inputs.dataset.id

    pq.write_table(rows, plain := tmp_path / "t.parquet")
    write_deltalake(tmp_path / "delta", rows, partition_by=["word", "flag"])
    with catalog(tmp_path) as lake:
        table = lake.create_table("lake.t", rows.schema)
        table.append(rows[7000:]), table.append(rows[:7000])
    expected = id_of(plain)
    assert id_of(tmp_path / "delta") == id_of(table.metadata_location) == expected
    with postgres() as url:
        with psycopg.connect(url) as connection:
            connection.execute(
                "CREATE TABLE t (n bigint, y float8, x float8, small real, whole bigint, word text,"
                ' flag bool, day date, moment timestamptz, price numeric(12, 2), "nothing" text)'
            )
            with connection.cursor().copy("COPY t FROM STDIN") as copy:
                for row in rows.to_pylist():
                    copy.write_row(list(row.values()))
        assert id_of(url, query=ALL + " ORDER BY random()") == expected
        assert id_of(url, query=ALL, keep=None) == id_of(plain, keep=None)
    files = [file for file in store.rglob("*") if file.is_file()]
    assert not [f for f in files if PASSWORD.encode() in f.read_bytes() or f.suffix == ".parquet"]
    simple = rows.select(["n", "y", "x", "small", "whole", "word"])
    file = write_sqlite(tmp_path / "t.db", simple)
    assert id_of(file, query=ALL, keep=None) == id_of(simple, keep=None)


@pytest.fixture(params=["delta", "iceberg", "sql"])
def growing(request, tmp_path):
    """A source of 300 rows, the options to read it with, and a function that adds rows."""
    with catalog(tmp_path) as lake:
        table = lake.create_table("lake.t", numbered(0, 1).schema)

        def append_with_a_hint(rows):
            table.append(rows)
            name = table.metadata_location.rpartition("/")[2]
            (tmp_path / "lake/t/metadata/version-hint.text").write_text(name)

        path, append = {
            "delta": (tmp_path / "d", lambda t: write_deltalake(tmp_path / "d", t, mode="append")),
            "iceberg": (table.location(), append_with_a_hint),
            "sql": (tmp_path / "t.db", lambda t: write_sqlite(tmp_path / "t.db", t)),
        }[request.param]
        append(numbered(0, 300))
        yield path, {"query": ALL} if request.param == "sql" else {}, append


def test_every_operation(growing, tmp_path, train, replay, client, store):
    (path, options, append), where = growing, {"client": client, "workers": 1, "progress": False}
    pq.write_table(numbered(400, 450), other := tmp_path / "other.parquet")
    holdouts = {"same": {"path": str(path), **options}}
    scored = {"validation": other, "holdouts": holdouts, "watch": ["same"]}
    run = train(path, "y", id="n", rounds=2, **scored, **options)
    source = run.manifest.provenance.sources[0]
    assert (source.location, source.rows, source.query) == (str(path), 300, options.get("query"))
    assert run.manifest.provenance.overlap["same"].rows == 300
    shown = source.query or f" {source.version}"
    assert any(shown in line for line in run_lines(run.manifest, in_full=True) if "source" in line)
    expected = run.predict(numbered(0, 300))
    assert run.predict(path, **options).equals(expected)
    assert run.evaluate(path, **options, **where).metrics == run.metrics["same"]
    prepared = orchestrator.prepare(path, "y", drop="n", store=store, **options, **where)
    later = train(prepared, rounds=1)
    assert later.manifest.provenance.prepared["train"].sources[0].description == source.description
    if not options:
        assert run.predict(path, lazy=True).compute().prediction.equals(expected.prediction)
        append(numbered(300, 350))
    assert not replay(run, data=path, workers=2, allow_code=bool(options)).changes
    assert not orchestrator.audit(later, data=path, allow_code=bool(options), **where).changes
    append(numbered(350, 360))
    now = train(path, "y", id="n", rounds=1, **options).manifest.result.rows["train"]
    assert now == orchestrator.show(path, **options).rows == (310 if options else 360)


def test_folds_see_one_state_of_a_source_that_changes(growing, client, store):
    (path, options, append), pending = growing, [numbered(300, 310)]

    def listener(event):
        if pending and getattr(event, "stage", "").startswith("Sorting"):
            append(pending.pop())

    where = {"client": client, "workers": 1, "store": store, "progress": listener}
    found = orchestrator.cv(path, "y", id="n", folds=2, rounds=1, **options, **where)
    assert (pending, found.predictions.n.tolist()) == ([], list(range(300)))


def test_a_recorded_query_runs_only_on_a_database_that_is_named(tmp_path, train, replay, events):
    file = write_sqlite(tmp_path / "t.db", numbered(0, 300))
    validation = {"path": str(file), "query": ALL + " WHERE n >= 200"}
    run = train(file, "y", drop="n", query=ALL + " WHERE n < 200", validation=validation, rounds=2)
    run.save(saved := tmp_path / "run")
    orchestrator.report(
        saved, tmp_path / "report.html", replay=False, progress=False, validate=False
    )
    assert "WHERE n &lt; 200" in (tmp_path / "report.html").read_text()
    shutil.rmtree(tmp_path / "store/datasets")
    replay = partial(replay, workers=1, allow_code=True)
    with pytest.raises(InputError, match="run only on a database that you name"):
        replay(saved, data=file)
    assert not [text for text in notices(events) if "n >= 200" in text]
    assert not replay(saved, data=file, validation=file).changes
    assert not replay(saved, data=file, validation=file, query=f"{ALL} LIMIT 200").changes
    # The query is recorded twice, and the database is no less the manifest's choice without one.
    provenance = run.manifest.provenance
    bare = provenance.workflow.validation.model_copy(update={"query": None})
    changed = {"workflow": provenance.workflow.model_copy(update={"validation": bare})}
    with pytest.raises(InputError, match="run only on a database that you name"):
        replay(Manifest.seal(run.manifest.result, provenance.model_copy(update=changed)), data=file)


def test_a_repeated_command_is_answered_only_while_the_table_is_the_same(tmp_path):
    write_deltalake(folder := tmp_path / "t", numbered(0, 100))
    said = []
    options = {"rounds": 1, "workers": 1, "store": tmp_path / "store", "progress": said.append}
    first = orchestrator.train(folder, "y", drop="n", **options)
    said.clear()
    assert orchestrator.train(folder, "y", drop="n", **options).digest == first.digest
    assert len(said) == len(notices(said))  # nothing was hashed on a cluster
    DeltaTable(folder).delete("n < 10")
    assert orchestrator.train(folder, "y", drop="n", **options).manifest.result.rows["train"] == 90


@pytest.mark.slow
@pytest.mark.parametrize("has_private_ca", [False, True])
def test_tables_in_a_bucket(has_private_ca, tmp_path, monkeypatch, train):
    server = Minio(tmp_path, Authority(tmp_path) if has_private_ca else None)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.start()
    try:
        files = s3fs.S3FileSystem(skip_instance_cache=True)
        files.mkdir("bucket")
        rows = numbered(0, 300).append_column("k", pa.array(["a b/%", "c", "d"] * 100))
        write_deltalake(tmp_path / "d", numbered(0, 5))
        write_deltalake(
            tmp_path / "d", rows, mode="overwrite", schema_mode="overwrite", partition_by="k"
        )
        delete_with_a_vector(tmp_path / "d", [1, 5])
        live = pa.table(DeltaTable(tmp_path / "d").scan()).cast(rows.schema)
        assert len(live) == 298
        for file in filter(lambda file: file.is_file(), (tmp_path / "d").rglob("*")):
            files.put_file(file, f"bucket/{file.relative_to(tmp_path)}")
        access = {"s3.endpoint": server.environment["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}
        access |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
        access["py-io-impl"] = "pyiceberg.io.fsspec.FsspecFileIO"
        with catalog(tmp_path, "s3://bucket", **access) as lake:
            (table := lake.create_table("lake.t", rows.schema)).append(rows)
        file = write_sqlite(tmp_path / "t.db", rows)
        found = command_json(
            *("train", "s3://bucket/d", "--label", "y", "--rounds", 2, "--workers", 2),
            *("--set", f"validation.path={table.location()}", "--store", "s3://bucket/store"),
            *("--out", tmp_path / "out", "--set", "data.drop=n"),
            *("--set", f"holdouts.q.path={file}", "--set", f"holdouts.q.query={ALL}"),
        )
        local = train(live, "y", drop="n", rounds=2, validation=rows, holdouts={"q": rows})
        assert (found["model"], found["metrics"]) == (local.digest, local.metrics)
        for path in ("s3://bucket/d/k=c", "s3://bucket/lake/t/data/*.parquet"):
            with pytest.raises(InputError, match="reaches files of the"):
                orchestrator.show(path)
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()
