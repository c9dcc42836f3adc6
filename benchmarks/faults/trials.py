"""One fault: hold the run, do the harm, and judge how it ends."""

import errno
import json
import signal
import subprocess
import tempfile
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import orchestrator
from benchmarks.faults.drivers import Driver, expect, freeze, kill
from benchmarks.faults.plan import ROUNDS, WRITER
from benchmarks.faults.traps import CHECKPOINT_ROUNDS
from benchmarks.faults.works import WORKS
from tests import generated
from tests.minio import KEY, SECRET, Minio

WORKERS = 3
FROZEN_AFTER = 3
"""The worker timeout where a worker is going to freeze."""


@dataclass(frozen=True)
class Verdict:
    by_itself: bool
    """Whether the first command came through."""
    disk: str | None


class Bench(ExitStack):
    """A table of 20,000 rows, and what undisturbed runs make of it."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._made, self._locks = folder, {}, defaultdict(threading.Lock)
        generated.write(generated.table(), folder / "data", files=6)
        workflow = {
            "data": {
                "path": "data",
                "label": "value",
                "features": generated.FEATURES,
                "weight": "weight",
                "partition_by": "flag",  # for more than one chunk
            },
            "validation": {"fraction": 0.2},
            "params": {"objective": "reg:squarederror", **generated.SAMPLED},
            "rounds": ROUNDS,
            "early_stopping": 1000,
        }
        self.workflow = folder / "workflow.yaml"
        self.workflow.write_text(json.dumps(workflow))

    def place(self):
        """A new folder, for a store and an output."""
        return Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))

    def once(self, key, make):
        """What `make` returns, which all faults share."""
        with self._locks[key]:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def options(self, place):
        return ["--json", "--workers", WORKERS, "--threads", 1, "--out", place / "out"]

    def arguments(self, engine, place):
        run = ("train", self.workflow, "--set", f"guarantee={engine}")
        return [*run, "--store", place / "store", *self.options(place)]

    def driver(self, arguments, trap, **options):
        return Driver(arguments, self.folder, trap, **options)

    def start(self, engine, place, *more, trap=None, **options):
        return self.driver([*self.arguments(engine, place), *more], trap, **options)

    def complete(self, engine, place, *more):
        with self.start(engine, place, *more) as driver:
            return driver.succeed()

    def undisturbed(self, engine):
        """The output folder."""

        def train():
            place = self.place()
            summary = self.complete(engine, place).summary
            facts = [summary[key] for key in ("guarantee", "ranks", "restarts", "resumed_from")]
            expect(facts == [engine, WORKERS, [], None], f"the run was disturbed: {summary}")
            return place / "out"

        return self.once(engine, train)

    def bucket(self):
        """A MinIO server that has the table, and a client of it."""

        def start():
            import s3fs

            minio = Minio(self.place())
            minio.start()
            self.callback(minio.stop)
            address = {"endpoint_url": minio.environment["AWS_ENDPOINT_URL"]}
            region = {"client_kwargs": {"region_name": minio.environment["AWS_REGION"]}}
            files = s3fs.S3FileSystem(
                key=KEY, secret=SECRET, use_listings_cache=False, **address, **region
            )
            files.mkdir("bucket")
            files.put(str(self.folder / "data"), "bucket/data", recursive=True)
            return minio, files

        return self.once("bucket", start)

    def compare(self, engine, out, store=None):
        self.compare_with(self.undisturbed(engine), out, store)

    def compare_with(self, undisturbed, out, store=None):
        both = (out, undisturbed)
        ours, theirs = ((folder / "model.ubj").read_bytes() for folder in both)
        expect(ours == theirs, "model.ubj differs from the undisturbed run's")
        ours, theirs = (json.loads((folder / "manifest.json").read_text()) for folder in both)
        expect(ours["result"] == theirs["result"], "the manifest's result differs")
        verification = orchestrator.verify(out, store=store)
        expect(verification.ok, f"the store does not verify: {verification.problems}")


def suffer(bench, fault, mount=True):
    """Raises Failed, unless the fault lands and the work still ends as undisturbed work does."""
    more = ("--worker-timeout", FROZEN_AFTER) if fault.kind == "freeze worker" else ()
    with (
        WORKS[fault.work](bench, fault.engine) as work,
        small_disk(work.place, mount) if fault.kind == "full disk" else nullcontext() as disk,
    ):
        if disk and work.from_disk and fault.moment == "matrix":
            work.temporary = work.place / "tmp"  # so that it is the ranks' pages that do not fit
        if fault.kind == "truncated checkpoint" and fault.moment in ("ingest", "matrix"):
            _leave_checkpoints(work)
        with work.start(*more, trap=fault.trap) as driver:
            saved = _harm(fault, driver, work, disk)
            if not fault.kills_driver:  # whose workers have to exit from where they are
                driver.release()
            first = last = driver.finish()
        _check_ending(fault, first, work)
        if disk:
            disk.clear()
        if fault.kind == "S3 outage":
            work.mend()
        if first.code:
            last = work.complete(*more)
        if not (fault.victim and fault.moment == "final write"):  # no round was left to lose
            work.check_recovery(fault, last, saved)
            reported = "is damaged" in last.stderr or fault.kind != "truncated checkpoint"
            expect(reported, f"the damage is not reported\n{last.stderr}")
        work.compare(last)
        _check_no_rows_left(work)
    return Verdict(first is last, disk and str(disk))


def _leave_checkpoints(work):
    """Those of a shorter run, with its chunks gone so that the next ingest writes them again."""
    work.complete("--rounds", 2 * CHECKPOINT_ROUNDS)
    work.files.rm(f"{work.store}/chunks", recursive=True)


def _harm(fault, driver, work, disk):
    """Returns how much of the work is safe."""
    held = driver.held()
    if fault.kind == "truncated checkpoint":
        longest = work.checkpoints()[-1]
        content = work.files.cat_file(longest)
        work.files.rm_file(longest)
    saved = work.saved(fault)
    if fault.kind == "S3 errors":
        saved = 0  # nothing stops, so nothing is taken up again
    if fault.kind == "truncated checkpoint":
        work.files.pipe_file(longest, content[: int(fault.share * len(content))])
    if disk:
        disk.fill(driver.journal)
    elif fault.kind.startswith("S3"):
        work.break_down(fault)
    else:
        victim = {None: driver.pid, WRITER: held}.get(fault.victim) or driver.worker(fault.victim)
        (freeze if fault.kind == "freeze worker" else kill)(victim)
    return saved


def _check_ending(fault, ending, work):
    """The first command survives the fault, or else ends in the way that asks for another try."""
    explanation = {"full disk": "No space left", "S3 outage": "s3://bucket/"}.get(fault.kind)
    code = 3 if explanation else -signal.SIGKILL if fault.kills_driver else 0
    expect(ending.code == code, f"exit code {ending.code}, not {code}\n{ending.stderr}")
    if explanation:
        expect(explanation in ending.summary["error"], f"unexplained\n{ending.stderr}")
    if fault.kind.startswith("S3"):
        expect(work.refused, "no request met the fault")


def _check_no_rows_left(work):
    ours = [*work.temporary.glob("orchestrator-*"), *work.temporary.glob("dask-*/*/*")]
    expect(not ours, f"temporary copies outlive the run: {ours}")


@dataclass(frozen=True)
class Disk:
    folder: Path
    mounted: bool

    def __str__(self):
        return "a tmpfs" if self.mounted else "/dev/full"

    def fill(self, journal):
        if not self.mounted:
            journal.raise_flag("full")  # that driver's writes now go to /dev/full
            return
        try:
            with (self.folder / "ballast").open("wb", buffering=0) as ballast:
                while True:
                    ballast.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise

    def clear(self):
        (self.folder / "ballast").unlink(missing_ok=True)


@contextmanager
def small_disk(folder, mount=True):
    """A tmpfs where mounting is allowed. Elsewhere the kernel's ENOSPC comes from /dev/full."""
    mounted = False
    if mount:
        with suppress(FileNotFoundError):
            line = ["mount", "-t", "tmpfs", "-o", "size=16m", "faults", folder]
            mounted = subprocess.run(line, capture_output=True).returncode == 0
    try:
        yield Disk(folder, mounted)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
