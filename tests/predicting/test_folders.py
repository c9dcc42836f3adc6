import os
import shutil
import sqlite3
import threading
from contextlib import closing

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream

from orchestrator import InputError, StoreError
from orchestrator.predicting import folders
from orchestrator.store.folder import Folder
from tests.clusters import notices
from tests.generated import table, write
from tests.store.test_s3 import minio  # noqa: F401

ROWS = table(300)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "form", ["parquet", pytest.param("csv", marks=pytest.mark.thorough), "dask"]
)
def test_workers_write_what_one_process_does(form, scorer, client, events, tmp_path):
    rows, asked = table(20_000).replace({"tree": {"ash": "alder"}}), {"carry": "kind", "reasons": 1}
    source = write(rows, tmp_path / "in", 4, "csv" if form == "csv" else "parquet")
    scorer.predict_to(source, tmp_path / "one.parquet", **asked)
    data = dd.read_parquet(source) if form == "dask" else source
    with get_task_stream(client) as stream:
        count = scorer.predict_to(
            data, tmp_path / "out", client=client, progress=events.append, **asked
        )
    written, expected = (pq.read_table(tmp_path / name) for name in ("out", "one.parquet"))
    assert (count, written.to_pydict()) == (20_000, expected.to_pydict())
    assert written.schema.metadata == {b"orchestrator.model": scorer.digest.encode()}
    assert sum(str(task["key"]).startswith("write_part") for task in stream.data) == 4
    assert [name[:10] for name in sorted(os.listdir(tmp_path / "out"))] == [
        "_SUCCESS",
        *(f"part-0000{number}" for number in range(4)),
    ]
    (notice,) = notices(events)
    assert f"{(rows['tree'] == 'alder').sum():,} row(s) have a category" in notice


def test_a_result_replaces_the_one_before_unless_it_fails(scorer, tmp_path, monkeypatch):
    good, out = write(ROWS, tmp_path / "good", 3), tmp_path / "out"
    bad = write(ROWS.assign(x=ROWS["x"].mask(ROWS.index == 299, np.inf)), tmp_path / "bad", 3)
    with pytest.raises(InputError, match='column "x"'):
        scorer.predict_to(bad, out)
    assert not out.exists()
    scorer.predict_to(good, out)
    scorer.predict_to(ROWS[:10], out)
    before = contents(out)
    assert len(pd.read_parquet(out)) == 10
    with pytest.raises(InputError, match='column "x"'):
        scorer.predict_to(bad, out)
    assert contents(out) == before
    move = Folder.move

    def failing(folder, name, new):
        move(folder, f"{name}-gone" if name.endswith("/1") else name, new)

    monkeypatch.setattr(Folder, "move", failing)
    with pytest.raises(StoreError, match="Cannot move"):
        scorer.predict_to(good, out)
    assert contents(out) == before


def _left_by_kills(out):
    """Publish two drafts. Return what a kill would leave before each change, and the end."""
    copies, in_turn = [], threading.RLock()

    def copying(method):
        def change(*given):
            with in_turn:
                copies.append(out.with_name(str(len(copies))))
                if out.exists():
                    shutil.copytree(out, copies[-1])
                method(*given)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "move", "remove"):
            patch.setattr(Folder, name, copying(getattr(Folder, name)))
        with folders.drafting(Folder(str(out))) as drafts:
            for number in range(2):
                pq.write_table(pa.table({"n": [number]}), out / drafts.place / str(number))
            drafts.publish(["", ""])
    return [*copies, out]


@pytest.mark.thorough
@pytest.mark.parametrize("has_earlier", [False, True])
def test_a_kill_leaves_a_whole_result_or_one_that_cannot_be_read(has_earlier, scorer, tmp_path):
    if has_earlier:
        scorer.predict_to(write(ROWS, tmp_path / "in", 2), tmp_path / "out")
    left = _left_by_kills(tmp_path / "out")
    assert len(left) > 8
    for out in left:
        if (out / folders.UNFINISHED).exists():
            with pytest.raises(pa.ArrowInvalid, match="UNFINISHED"):
                pd.read_parquet(out)
            tokens = [part.stem[-16:] for part in out.glob("part-*")]
            assert not has_earlier or 2 in map(tokens.count, tokens)
        elif out.exists():
            assert len(pd.read_parquet(out)) in (2, 300)
        scorer.predict_to(ROWS[:5], out)
        assert (len(pd.read_parquet(out)), len(os.listdir(out))) == (5, 2)


def test_a_task_that_outlasts_its_command_leaves_nothing(scorer, tmp_path, monkeypatch):
    write_tables = folders.write_tables

    def late(tables, folder, *rest):
        shutil.rmtree(folder.location)
        write_tables(tables, folder, *rest)
        found.extend(os.listdir(folder.location))

    found = []
    monkeypatch.setattr(folders, "write_tables", late)
    monkeypatch.setattr(folders.Drafts, "publish", lambda *_: None)
    scorer.predict_to(ROWS, tmp_path / "out")
    assert (len(found), list(tmp_path.iterdir())) == (1, [])


def test_no_rows_give_the_columns(scorer, tmp_path):
    for rows in (ROWS[:0], write(ROWS[:0], tmp_path / "in", 2, "csv")):
        assert scorer.predict_to(rows, tmp_path / "out", carry="kind") == 0
        assert list(pd.read_parquet(tmp_path / "out")) == list(scorer.predict(ROWS, carry="kind"))


def test_the_inputs_partitions_are_the_outputs(scorer, tmp_path):
    rows = ROWS.assign(area=["a/b", "c", None] * 100, n=range(300))
    source, out = tmp_path / "day=1", tmp_path / "out"
    pq.write_to_dataset(pa.table(rows), source, ["area"])
    scorer.predict_to(source, out, carry=["area", "n"])
    assert set(os.listdir(out)) == {"_SUCCESS", *os.listdir(source)}
    written = ds.dataset(out, partitioning="hive").to_table().sort_by("n").to_pandas()
    expected = scorer.predict(rows, carry=["area", "n"])
    assert written[list(expected)].fillna("?").equals(expected.fillna("?"))
    assert scorer.predict(source, carry="area")["area"].isna().sum() == 100
    with pytest.raises(InputError, match="is an input"):
        scorer.predict_to(out, out)
    scorer.predict_to(source / "area=c*", out)
    assert sorted(os.listdir(out)) == ["_SUCCESS", "area=c"]
    scorer.predict_to(source / "area=c", out)
    assert [name[:5] for name in sorted(os.listdir(out))] == ["_SUCC", "part-"]


def test_the_driver_writes_a_querys_rows(scorer, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db.sqlite")) as db:
        ROWS.to_sql("t", db, index=False)
    scorer.predict_to(tmp_path / "db.sqlite", tmp_path / "out", query="select * from t")
    assert pd.read_parquet(tmp_path / "out").equals(scorer.predict(ROWS))


@pytest.mark.parametrize("name", ["_delta_log/0.json", "day=1/_SUCCESS", "day=1/a.txt", "a=b.txt"])
def test_a_folder_that_is_not_just_a_result_is_kept(name, scorer, tmp_path):
    scorer.predict_to(ROWS, tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    before = contents(tmp_path)
    with pytest.raises(InputError, match="which predict did not write"):
        scorer.predict_to(ROWS, tmp_path)
    assert contents(tmp_path) == before


def test_no_other_file_is_replaced(scorer, tmp_path):
    source, out = write(ROWS, tmp_path / "in"), tmp_path / "out"
    scorer.predict_to(source, out, carry=True)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r'"part-0\.parquet", which predict did not write'):
        scorer.predict_to(ROWS, source)
    with pytest.raises(InputError, match="is an input"):
        scorer.predict_to(out / "*.parquet", out)
    with pytest.raises(InputError, match="lies in the input"):
        scorer.predict_to(source, source / "scores")
    with pytest.raises(InputError, match="name a folder"):
        scorer.predict_to(source, tmp_path / "out.csv", workers=2)
    assert contents(tmp_path) == before


def test_a_worker_must_see_the_drivers_folder(scorer, client, tmp_path):
    with pytest.raises(StoreError, match="folder that all workers share"):
        scorer.predict_to(ROWS, f"memory://{tmp_path.name}/", client=client)


@pytest.mark.extras
@pytest.mark.slow
def test_a_bucket_takes_a_folder(minio, scorer, tmp_path):  # noqa: F811
    minio.files.clear_instance_cache()  # one of another test would have its address
    minio.files.call_s3("put_object", Bucket="bucket", Key="scores/")  # as a console makes folders
    pq.write_to_dataset(pa.table(ROWS), tmp_path / "in", ["kind"])
    for rows in (tmp_path / "in", ROWS):
        scorer.predict_to(rows, "s3://bucket/scores")
    minio.files.get("bucket/scores/", f"{tmp_path}/copy/", recursive=True)
    assert len(os.listdir(tmp_path / "copy")) == 2
    assert pd.read_parquet(tmp_path / "copy").equals(scorer.predict(ROWS))
