"""Sources, stores and bundles on S3. Each command has its own process, as its keys must."""

import json
import os
import subprocess
import sys
import time

import pytest
import s3fs

from tests.clusters import command, command_json, model_bytes
from tests.generated import FEATURES, table, write
from tests.minio import KEY, SECRET, Minio

pytestmark = pytest.mark.slow

TRAIN = [
    *("train", "s3://bucket/rows", "--label", "value", "--set", f"data.features={FEATURES}"),
    *("--store", "s3://bucket/store", "--out", "s3://bucket/out", "--workers", "3"),
]


@pytest.fixture
def minio(tmp_path, monkeypatch):
    server = Minio(tmp_path)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.start()
    try:
        server.files = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        server.files.mkdir("bucket")
        for format in ("csv", "parquet"):
            half = table().iloc[int(format == "csv") :: 2]
            for file in write(half, tmp_path / format, 2, format).iterdir():
                server.files.put_file(file, f"bucket/rows/{file.name}")
        yield server
    finally:
        server.stop()


@pytest.mark.extras
def test_everything_in_a_bucket_gives_the_local_model(minio, train, tmp_path):
    trained = command_json(*TRAIN, "--rounds", 3)
    local = train(table(), "value", features=FEATURES, rounds=3)
    assert (trained["run"], trained["ranks"]) == (local.manifest.result.run, 3)
    assert minio.files.cat_file("bucket/out/model.ubj") == model_bytes(local, tmp_path)
    assert (
        command_json(
            "predict", "s3://bucket/out", "s3://bucket/rows/*.csv", "--out", "s3://bucket/p.parquet"
        )["rows"]
        == 10_000
    )
    minio.files.rm("bucket/rows", recursive=True)
    minio.files.pipe_file(f"bucket/store/tmp/{32 * 'a'}/over", b"x")
    assert f"tmp/{32 * 'a'}" in command_json("gc", "--store", "s3://bucket/store")["removed"]
    assert command_json("replay", "s3://bucket/out/manifest.json", "--workers", 2)["identical"]
    for content in minio.files.cat(minio.files.find("bucket")).values():
        assert KEY.encode() not in content
        assert SECRET.encode() not in content

    chunk = local.manifest.result.inputs.dataset.chunks[0].id
    minio.files.rm_file(f"bucket/store/chunks/{chunk}/features/c.0.0")
    damaged = command("verify", "s3://bucket/out")
    assert (damaged.returncode, chunk in damaged.stdout) == (1, True)


@pytest.mark.parametrize(
    ("store", "secret"),
    [("s3://bucket/store", "wrongsecret"), (f"s3://{KEY}:{SECRET}@bucket/store", SECRET)],
)
def test_no_credential_reaches_an_error(store, secret, minio):
    done = command(*TRAIN, "--store", store, env=os.environ | {"AWS_SECRET_ACCESS_KEY": secret})
    assert done.returncode in (2, 3)
    assert done.stderr.count("\n") == 1
    assert "s3://bucket/store" in done.stderr
    assert secret not in done.stdout + done.stderr


def test_the_server_going_away_mid_run_loses_nothing(minio, train):
    line = [sys.executable, "-m", "orchestrator", *TRAIN, "--rounds", "300", "--json"]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as driver:
        while not minio.files.glob("bucket/store/checkpoints/*/*.zip"):
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.1)
        minio.stop()
        out, err = driver.communicate(timeout=200)
    assert (driver.returncode, json.loads(out)["exit_code"]) == (3, 3)
    assert "Traceback" not in err
    assert "s3://bucket/store" in err.splitlines()[-1]
    minio.start()
    resumed = command_json(*TRAIN, "--rounds", 300)
    assert resumed["resumed_from"] > 0
    assert resumed["model"] == train(table(), "value", features=FEATURES, rounds=300).digest
