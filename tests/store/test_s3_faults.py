"""A real S3 server that fails, is busy, or refuses to delete."""

import json
import secrets
import shutil
import zipfile
from itertools import count

import fsspec
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
import s3fs
from deltalake import write_deltalake

import orchestrator
from orchestrator.errors import InputError, StoreError
from orchestrator.model.model_checks import read_model_file
from orchestrator.records.workflow import Source
from orchestrator.records.workflow_file import load_workflow
from orchestrator.runs.bundle import ManifestFile
from orchestrator.runs.signature_files import signature_files
from orchestrator.store.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from orchestrator.store.folder import Folder
from orchestrator.store.leases import job_lease, read_leases
from orchestrator.store.store import Store
from orchestrator.tables.local import LocalSource
from orchestrator.training.request import hash_upstream
from tests.clusters import command
from tests.minio import Minio
from tests.s3_proxy import HANG_UP, no_fault, s3_proxy
from tests.tables.lakes import catalog, numbered

pytestmark = pytest.mark.slow

A, B, C = (64 * digit for digit in "abc")


def write_sources(folder):
    rows = numbered(0, 6)
    for name in ("rows.parquet", "parts/a/0.parquet", "parts/b/1.parquet"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(rows, folder / name)
    pyarrow.csv.write_csv(rows, folder / "rows.csv")
    pyarrow.feather.write_feather(rows, folder / "rows.arrow")
    with zipfile.ZipFile(folder / "rows.csv.zip", "w") as archive:
        archive.write(folder / "rows.csv", "rows.csv")
        archive.writestr(".run/manifest.json", "{}")
    (folder / "rows.libsvm").write_text("1 0:1\n0 0:2\n")
    (folder / "rows.libsvm.query").write_text("2\n")
    write_deltalake(folder / "delta", rows)
    with catalog(folder) as lake:
        lake.create_table("lake.t", rows.schema).append(rows)
    (folder / "workflow.yaml").write_text("data: {path: rows.csv, label: y}")
    (folder / "model.json").write_text('{"learner": {}}')
    (folder / "run/signatures").mkdir(parents=True)
    for name in ("manifest.json", "signatures/a.json"):
        (folder / "run" / name).write_text("{}")
    shutil.make_archive(folder / "run", "zip", folder / "run")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    write_sources(folder / "sources")
    minio = Minio(folder)
    minio.start()
    try:
        with s3_proxy(minio) as proxy, pytest.MonkeyPatch.context() as patch:
            once = {"AWS_MAX_ATTEMPTS": "1"}
            for name, value in (proxy.environment | once).items():
                patch.setenv(name, value)
            patch.setattr(s3fs.S3FileSystem, "retries", 1)
            patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": proxy.url})
            proxy.files = s3fs.S3FileSystem(use_listings_cache=False)
            proxy.files.mkdir("bucket")
            proxy.files.put(f"{folder}/sources/", "bucket", recursive=True)
            set_policy(proxy)
            yield proxy
    finally:
        minio.stop()


@pytest.fixture
def s3(server):
    yield server
    server.fault = no_fault


def set_policy(server, *undeletable):
    """Let anyone do anything, but for deleting these keys. MinIO's owner is above any policy."""
    arn = "arn:aws:s3:::bucket"
    rules = [{"Effect": "Allow", "Action": ["s3:*"], "Resource": [arn, f"{arn}/*"]}]
    rules += [
        {"Effect": "Deny", "Action": ["s3:DeleteObject"], "Resource": [f"{arn}/*{key}*"]}
        for key in undeletable
    ]
    rules = [rule | {"Principal": {"AWS": ["*"]}} for rule in rules]
    policy = json.dumps({"Version": "2012-10-17", "Statement": rules})
    server.files.call_s3("put_bucket_policy", Bucket="bucket", Policy=policy)


def rows_at(path):
    source = LocalSource(Source(path=path), None)
    return source.columns.names, sum(len(b.table) for b in source.batches(source.columns.names))


READS = {
    "rows.parquet": rows_at,
    "parts": rows_at,
    "parts/*/*.parquet": rows_at,
    "rows.csv": rows_at,
    "rows.csv.zip": rows_at,
    "rows.arrow": rows_at,
    "rows.libsvm": rows_at,
    "delta": rows_at,
    "lake/t": rows_at,
    "workflow.yaml": load_workflow,
    "model.json": read_model_file,
    "run": lambda url: (ManifestFile.at(url).content, signature_files(Folder(url))),
    "run.zip": lambda url: ManifestFile.at(url).content,
    "parts/*": lambda url: hash_upstream([url]),
}


@pytest.mark.parametrize("name", READS)
def test_a_failure_of_any_one_request_is_never_bad_input_or_other_rows(s3, name):
    url, codes = f"s3://bucket/{name}", ("InternalError", "ServiceUnavailable", "BadGateway")
    expected, errors = READS[name](url), []
    for failing in count():
        seen = count()
        s3.fault = lambda *_, n=failing, seen=seen: next(seen) == n and codes[n % 3]
        try:
            assert READS[name](url) == expected
        except StoreError as error:
            errors.append(str(error))
        if next(seen) <= failing:
            break
    assert errors
    assert all("s3://bucket/" in error for error in errors)


@pytest.mark.extras
@pytest.mark.parametrize(("name", "file"), [("rows.csv", "rows.csv"), ("delta", "0.json")])
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("InternalError", StoreError),
        ("SlowDown", StoreError),
        (HANG_UP, StoreError),
        ("AccessDenied", InputError),
        ("UnheardOf", InputError),
    ],
)
def test_only_an_outage_is_worth_another_try(s3, name, file, code, kind):
    s3.fault = lambda method, path: method == "GET" and path.endswith(file) and code
    with pytest.raises(kind, match=f"s3://bucket/{name} cannot be read"):
        rows_at(f"s3://bucket/{name}")


@pytest.mark.parametrize("name", ["rows.csv", "workflow.yaml", "run.zip"])
def test_a_web_server_that_fails_has_not_lost_the_file(s3, name):
    s3.fault = lambda *_: "ServiceUnavailable"
    with pytest.raises(StoreError, match="503"):
        READS[name](f"{s3.url}/bucket/{name}")
    s3.fault = no_fault
    with pytest.raises(InputError, match="no such"):
        READS[name](f"{s3.url}/bucket/absent/{name}")


def test_a_busy_server_that_a_worker_meets_exits_3(s3, tmp_path):
    s3.fault = lambda method, path: method == "GET" and path.endswith(".csv") and "InternalError"
    done = command("train", "s3://bucket/rows.csv", "--label=y", "--out=out", cwd=tmp_path)
    assert (done.returncode, "InternalError" in done.stderr) == (3, True)


@pytest.fixture
def guest(s3, monkeypatch):
    """A new store, used by a client that the bucket's policy applies to."""
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": s3.url, "anon": True})
    return Store.prepare(f"s3://bucket/{secrets.token_hex(4)}")


@pytest.mark.extras
@pytest.mark.parametrize("name", ["folder", "folder/kept"])
def test_a_refused_delete_is_an_error(s3, guest, name):
    set_policy(s3, "/kept")
    for leaf in ("a", "kept", "z"):
        guest.write(f"folder/{leaf}", b"rows")
    with pytest.raises(StoreError, match=f"Cannot remove {guest}/{name}: Access Denied"):
        guest.remove(name)
    assert guest.children("folder") == (["kept"] if name == "folder" else ["a", "kept", "z"])


def test_gc_removes_what_it_may_and_says_what_stays(s3, guest):
    names = [f"datasets/{A}.json", f"models/{B}.ubj", f"chunks/{C}"]
    for name in (*names[:2], f"{names[2]}/zarr.json"):
        guest.write(name, b"12345")
    set_policy(s3, A)
    with pytest.raises(StoreError, match=rf"{A}\.json: Access Denied\. gc removed 1 of 3"):
        orchestrator.gc(store=guest.location)
    assert list(map(guest.exists, names)) == [True, False, True]
    set_policy(s3)
    assert orchestrator.gc(store=guest.location).removed == [names[0], names[2]]


def test_a_lease_that_cannot_be_removed_holds_up_nobody(s3, guest):
    set_policy(s3, "/leases/")
    orchestrator.gc(store=guest.location)
    assert read_leases(guest)[0] == []
    said = []
    with job_lease(guest, said.append):
        assert len(read_leases(guest)[0]) == 1
    assert read_leases(guest)[0] == []
    assert ["Access Denied" in text for text in said] == [True]
    set_policy(s3)
    orchestrator.gc(store=guest.location)
    assert guest.children("leases") == []


def test_an_old_checkpoint_that_must_stay_does_not_stop_new_ones(s3, guest):
    set_policy(s3, "/0000000000.zip")
    for rounds in range(4):
        guest.write(f"checkpoints/{A}/{rounds:010}.zip", b"")
    save_checkpoint(guest, A, Checkpoint([], [], b"model"))
    assert [int(name[:10]) for name in guest.children(f"checkpoints/{A}")] == [0, 2, 3]
    assert latest_checkpoint(guest, A)[0].model == b"model"
