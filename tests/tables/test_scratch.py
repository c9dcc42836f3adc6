"""No temporary copy of a user's rows outlives its run."""

import multiprocessing
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from orchestrator.compat.multiprocess import spawning
from orchestrator.errors import InputError, StoreError
from orchestrator.events import ignore
from orchestrator.records.workflow import Reading, Source
from orchestrator.store.folder import Folder
from orchestrator.store.leases import job_lease, new_spill
from orchestrator.tables import scratch
from orchestrator.tables.local import LocalSource
from orchestrator.tables.readers import delimited
from orchestrator.tables.readers.parts import Part
from tests.tables.lakes import numbered, rows_of, write_sqlite
from tests.tables.pipeline import write


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def copies(folder):
    return [file for file in folder.rglob("*") if file.is_file() and file.stat().st_size]


def read_csv(folder):
    part = Part(str(write(folder / "rows.csv", "n\n1\n")), "csv")
    yield from delimited.batches(part, Reading())


def read_csv_without_proc(folder):
    scratch._DESCRIPTORS = str(folder / "absent")
    yield from read_csv(folder)


def read_query(folder):
    path = write_sqlite(folder / "rows.db", numbered(0, 5))
    yield LocalSource(Source(path=str(path), query="SELECT * FROM t"), None)


def keep_batches(folder):
    path = write(folder / "rows.csv", "n,m\n" + "12345678,12345678\n" * 60_000)
    yield LocalSource(Source(path=str(path)), None)


def write_output(folder):
    with Folder(str(folder / "out")).create("scores.csv") as file:
        file.write(b"n\n1\n")
        file.flush()
        yield


def _halfway(work, folder, pipe):
    tempfile.tempdir = str(folder / "temporary")
    for _ in work(folder):
        pipe.send("halfway")
        time.sleep(120)


@contextmanager
def killed_afterwards(work, folder):
    """Hold another process halfway through `work` for the block, and then kill -9 it."""
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe()
    process = context.Process(target=_halfway, args=(work, folder, theirs))
    with spawning(fork=True):
        process.start()
    theirs.close()
    try:
        ours.recv()
        yield
    finally:
        process.kill()
        process.join()
        ours.close()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="files need names here")
def test_the_copy_of_a_csv_file_goes_with_its_process(temporary, tmp_path):
    with killed_afterwards(read_csv, tmp_path):
        pass
    assert list(temporary.iterdir()) == []


@pytest.mark.extras
def test_each_csv_file_is_read_anew_though_its_copy_has_the_same_path(tmp_path):
    for n in range(5):
        assert rows_of(write(tmp_path / "rows.csv", f"n\n{n}\n")) == [{"n": str(n)}]


@pytest.mark.parametrize("work", [read_csv_without_proc, read_query, keep_batches])
def test_the_next_run_sweeps_up_after_a_kill_and_spares_a_live_run(work, temporary, tmp_path):
    with killed_afterwards(work, tmp_path):
        scratch.sweep()
        assert copies(temporary)
    with scratch.scratch_folder() as folder:
        assert list(temporary.iterdir()) == [Path(folder)]
    assert list(temporary.iterdir()) == []


def test_the_next_writer_removes_what_a_killed_one_left_of_an_output(temporary, tmp_path):
    out = Folder(str(tmp_path / "out"))
    with killed_afterwards(write_output, tmp_path):
        out.write("scores.csv", b"1")
        assert len(out.unfinished()) == 1
    out.write("scores.csv", b"2")
    assert os.listdir(out.location) == ["scores.csv"]


def test_a_sweep_touches_nothing_else(temporary, tmp_path):
    kept = [write(temporary / "orchestrator-notes/a", "1"), write(tmp_path / "linked/a", "1")]
    (temporary / f"{scratch._PREFIX}12345678").symlink_to(tmp_path / "linked")
    scratch.sweep()
    assert [*copies(temporary / "orchestrator-notes"), *(tmp_path / "linked").iterdir()] == kept


def test_a_sweep_leaves_the_folders_of_other_hosts(temporary):
    theirs = write(temporary / "orchestrator-scratch-0000000012345678/rows", "1")
    scratch.sweep()
    assert theirs.exists()


def test_a_query_that_fails_leaves_nothing(temporary, tmp_path):
    path = write_sqlite(tmp_path / "rows.db", numbered(0, 5))
    with pytest.raises(InputError, match="no such table"):
        rows_of(path, query="SELECT * FROM absent")
    assert list(temporary.iterdir()) == []


def test_a_temporary_folder_that_cannot_be_written_is_named(temporary, tmp_path):
    temporary.rmdir()
    with pytest.raises(StoreError, match=f"temporary folder {temporary}: No such.* set TMPDIR"):
        list(read_csv(tmp_path))


def test_a_job_that_is_alone_clears_the_spills_of_killed_ones(tmp_path):
    store, spill = Folder(str(tmp_path)), f"{new_spill()}/rows"
    store.write(f"tmp/{32 * 'a'}/notes", b"the user's")
    with job_lease(store, ignore):
        store.write(spill, b"rows")
        with job_lease(store, ignore):
            assert store.exists(spill)
    with job_lease(store, ignore):
        assert store.children("tmp") == [32 * "a"]
