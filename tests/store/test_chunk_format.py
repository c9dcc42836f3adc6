import numpy as np
import pandas as pd
import pytest
import s3fs
from scipy.sparse import csr_matrix

import orchestrator
from orchestrator.records.schema import ChunkRef, Dataset
from orchestrator.store.chunk_format import missing_chunks
from orchestrator.store.store import Store
from tests.minio import Minio
from tests.recovery.stored import SCHEMA, MadeUp, files, ref

NUMBERS = np.arange(4.0)
TABLES = {
    "numbers": (pd.DataFrame({"x": NUMBERS, "y": NUMBERS}), "y"),
    "texts": (pd.DataFrame({"x": list("abab"), "y": list("uuvv")}), "y"),
    "sparse": (csr_matrix(np.eye(4)), NUMBERS),
}


@pytest.mark.thorough
@pytest.mark.parametrize("kind", TABLES)
def test_the_loss_of_any_file_of_a_chunk_is_seen(client, store, kind):
    orchestrator.prepare(*TABLES[kind], client=client, store=store, progress=False)
    stored = Store.at(store)
    (dataset,) = (stored.dataset(name[:64]) for name in stored.children("datasets"))
    assert missing_chunks(stored, [dataset]) == []
    of_chunks = {name: held for name, held in files(stored).items() if name.startswith("chunks/")}
    assert len(of_chunks) >= 9
    for name, content in of_chunks.items():
        stored.remove(name)
        assert missing_chunks(stored, [dataset]) == [dataset.chunks[0].id]
        stored.write(name, content)


@pytest.mark.slow
@pytest.mark.extras
@pytest.mark.parametrize("others", [0, 250], ids=["one listing", "a listing for each"])
def test_a_bucket_is_only_listed(tmp_path, monkeypatch, request, others):
    server = Minio(tmp_path)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.start()
    request.addfinalizer(server.stop)
    request.addfinalizer(s3fs.S3FileSystem.clear_instance_cache)
    s3fs.S3FileSystem.clear_instance_cache()
    bucket = s3fs.S3FileSystem(skip_instance_cache=True)
    bucket.mkdir("bucket")
    store = Store.prepare("s3://bucket/store")
    MadeUp((0, 1)).ingest(store)
    bucket.pipe({f"bucket/store/chunks/{number:064}/zarr.json": b"" for number in range(others)})
    bucket.rm_file(f"bucket/store/chunks/{ref(1).id}/features/c.0.0")
    absent = ChunkRef(id="f" * 64, rows=1)
    monkeypatch.setattr(Store, "read", None)
    dataset = Dataset.of(SCHEMA, [ref(0), ref(1), absent])
    assert missing_chunks(store, [dataset]) == [ref(1).id, absent.id]
