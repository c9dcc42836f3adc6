"""Wrappers that hold a process of a run at a chosen place, until the harness lets it go.

They are laid in the driver before it forks anything, so its workers inherit them.
"""

import functools
import io
import json
import math
import os
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import xgboost

from orchestrator.cluster.local import preload
from orchestrator.engines import monitor as monitoring
from orchestrator.engines import retries
from orchestrator.ingest import batching
from orchestrator.ingest.shards import RowSet
from orchestrator.model import matrices
from orchestrator.runs import replacing
from orchestrator.store import folder

CHECKPOINT_ROUNDS = 3
_STORE = r"/(store|orchestrator-scratch-\w+)"
_WRITES = {
    "spill": rf"{_STORE}/tmp/",
    "chunk": rf"{_STORE}/chunks/",
    "checkpoint": r"/store/checkpoints/",
    "stored model": r"/store/models/",
    "stored manifest": r"/store/runs/\w+/\.[0-9a-f]{64}",
    "saved model": r"/out/\.model",
    "saved manifest": r"/out/\.manifest",
}
"""The sites that lie halfway through writing a file, and the path of that file.

In a bucket a file comes whole or not at all, so there they lie just before it is sent.
"""


@dataclass(frozen=True)
class Trap:
    site: str
    """`start`, `load`, `matrix`, `boost`, or one of the writes."""
    skip: int = 0
    """How often a process passes the site before it is held."""
    worker: str | None = None
    """The name of the only worker to hold."""


@dataclass(frozen=True)
class Journal:
    """The folder through which the processes of a run and the harness talk."""

    folder: Path

    def note(self, what, **facts):
        entry = {"what": what, "pid": os.getpid(), "time": time.monotonic(), **facts}
        with (self.folder / "journal").open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def entries(self, what):
        with suppress(FileNotFoundError):
            *lines, _ = (self.folder / "journal").read_text().split("\n")
            return [entry for entry in map(json.loads, lines) if entry["what"] == what]
        return []

    def raise_flag(self, name):
        """Returns whether the caller is the first to do so."""
        with suppress(FileExistsError):
            (self.folder / name).touch(exist_ok=False)
            return True
        return False

    def has_flag(self, name):
        return (self.folder / name).exists()


def lay(trap, journal, name=None):
    """`name` is that of this worker, if it is one that runs already."""
    passes = Counter()

    def reach(site):
        passes[site] += 1
        is_here = trap and trap.site == site and trap.worker in (None, name)
        if is_here and passes[site] > trap.skip and journal.raise_flag("sprung"):
            journal.note("held", site=site, worker=name)
            journal.raise_flag("held")
            while not journal.has_flag("released"):
                time.sleep(0.005)

    def name_worker(worker):
        nonlocal name
        name = str(worker.name)
        journal.note("worker", name=name)
        reach("start")

    def boost(*_, **__):
        journal.note("boost", worker=name)
        reach("boost")

    def write_to(partial):
        for site, path in _WRITES.items():
            if re.search(path, partial):
                reach(site)

    def send(store, name, *_, **__):
        if store.location.startswith("s3://"):
            write_to("/.".join(f"{store.location}/{name}".rsplit("/", 1)))

    class Written(io.BufferedWriter):
        def write(self, content):
            content = bytes(content)
            half = len(content) // 2
            super().write(content[:half])
            self.flush()
            write_to(os.readlink(f"/proc/self/fd/{self.fileno()}"))
            if journal.has_flag("full"):
                Path("/dev/full").write_bytes(content)
            super().write(content[half:])
            self.flush()
            return len(content)

    def opened(file, mode, opener=None):
        return Written(io.FileIO(file, mode, opener=opener))

    folder.open = replacing.open = opened
    for method in ("write", "create"):
        _precede(folder.Folder, method, send)
    _precede(preload, "dask_setup", name_worker)
    _precede(RowSet, "reads", lambda *_: reach("load"))
    for matrix in (xgboost.DMatrix, xgboost.QuantileDMatrix):
        _precede(matrix, "__init__", lambda *_, **__: name and reach("matrix"))
    before_each_round(boost)


def a_task_for_each_file():
    """Return a patch for the driver, under which every worker has part of a small table to read."""
    return patch.object(batching, "_TASK_CELLS", 0)


def checkpoint_by_rounds():
    """In place of the clock, so that a short run has checkpoints, and at known rounds."""
    monitoring.CHECKPOINT_SECONDS, monitoring._CHECKPOINT_SHARE = 0.0, math.inf
    checkpoint = monitoring.RoundMonitor.checkpoint

    def now_and_then(monitor, model):
        if monitor.round % CHECKPOINT_ROUNDS == 0 or monitor.is_over:
            checkpoint(monitor, model)

    monitoring.RoundMonitor.checkpoint = now_and_then


def train_from_disk():
    """Whatever memory there is, and with a page for each chunk."""
    retries.must_use_disk, matrices.PAGE_CELLS = lambda *_: True, 1


def before_each_round(first):
    """Call `first` whenever XGBoost is about to grow a round in this process, in either engine."""
    for method in ("boost", "update"):
        _precede(xgboost.Booster, method, first)


def _precede(owner, name, first):
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments, **options):
        first(*arguments, **options)
        return original(*arguments, **options)

    setattr(owner, name, wrapped)
