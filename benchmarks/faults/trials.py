"""One fault: hold the run, do the harm, and judge how it ends."""

import json
import os
import signal
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import orchestrator
from benchmarks.faults.disks import small_disk
from benchmarks.faults.drivers import Driver, expect, freeze, kill
from benchmarks.faults.plan import ROUNDS, WRITER
from benchmarks.faults.traps import CHECKPOINT_ROUNDS
from tests import generated

WORKERS = 3
FROZEN_AFTER = 3
"""The worker timeout where a worker is going to freeze."""


@dataclass(frozen=True)
class Verdict:
    by_itself: bool
    """Whether the first command came through."""
    disk: str | None


class Bench:
    """A table of 20,000 rows, and what undisturbed runs make of it."""

    def __init__(self, folder):
        self.folder, self._undisturbed = folder, {}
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

    def start(self, engine, place, *more, trap=None, **options):
        arguments = [
            *("train", self.workflow, "--set", f"guarantee={engine}", "--json"),
            *("--workers", WORKERS, "--threads", 1),
            *("--store", place / "store", "--out", place / "out", *more),
        ]
        return Driver(arguments, self.folder, trap, **options)

    def complete(self, engine, place, *more):
        with self.start(engine, place, *more) as driver:
            ending = driver.finish()
        expect(ending.code == 0, f"exit code {ending.code}\n{ending.stderr}")
        return ending

    def undisturbed(self, engine):
        """The output folder."""
        if engine not in self._undisturbed:
            summary = self.complete(engine, place := self.place()).summary
            facts = [summary[key] for key in ("guarantee", "ranks", "restarts", "resumed_from")]
            expect(facts == [engine, WORKERS, [], None], f"the run was disturbed: {summary}")
            self._undisturbed[engine] = place / "out"
        return self._undisturbed[engine]

    def compare(self, engine, out):
        both = (out, self.undisturbed(engine))
        ours, theirs = ((folder / "model.ubj").read_bytes() for folder in both)
        expect(ours == theirs, "model.ubj differs from the undisturbed run's")
        ours, theirs = (json.loads((folder / "manifest.json").read_text()) for folder in both)
        expect(ours["result"] == theirs["result"], "the manifest's result differs")
        verification = orchestrator.verify(out)
        expect(verification.ok, f"the store does not verify: {verification.problems}")


def suffer(bench, fault, mount=True):
    """Raises Failed, unless the fault lands and the run still ends as an undisturbed one does."""
    place, full = bench.place(), fault.kind == "full disk"
    more = ("--worker-timeout", FROZEN_AFTER) if fault.kind == "freeze worker" else ()
    with small_disk(place, mount) if full else nullcontext() as disk:
        if fault.kind == "truncated checkpoint" and fault.moment in ("ingest", "matrix"):
            _leave_checkpoints(bench, fault, place)
        with bench.start(fault.engine, place, *more, trap=fault.trap) as driver:
            sound = _harm(fault, driver, place, disk)
            if full or fault.victim:  # a killed driver's workers have to exit from where they are
                driver.release()
            first = last = driver.finish()
        code = 3 if full else -signal.SIGKILL if fault.victim is None else 0
        expect(first.code == code, f"exit code {first.code}, not {code}\n{first.stderr}")
        if full:
            expect(driver.journal.entries("no space"), "no write met the full disk")
            expect("No space left" in first.summary["error"], f"unexplained\n{first.stderr}")
            disk.clear()
        if first.code:
            last = bench.complete(fault.engine, place, *more)
        _check_recovery(fault, last, sound)
        bench.compare(fault.engine, place / "out")
    return Verdict(first is last, disk and str(disk))


def _leave_checkpoints(bench, fault, place):
    """Those of a shorter run, with its chunks gone so that the next ingest writes them again."""
    bench.complete(fault.engine, place, "--rounds", 2 * CHECKPOINT_ROUNDS)
    (place / "store" / "chunks").rename(place / "old chunks")


def _harm(fault, driver, place, disk):
    """Returns the rounds in the longest checkpoint that is left sound."""
    held = driver.held()
    checkpoints = sorted(place.glob("store/checkpoints/*/*.zip"))
    if fault.kind == "truncated checkpoint":
        longest = checkpoints.pop()
        os.truncate(longest, int(fault.share * longest.stat().st_size))
    if disk:
        disk.fill(driver.journal)
    else:
        victim = {None: driver.pid, WRITER: held}.get(fault.victim) or driver.worker(fault.victim)
        (freeze if fault.kind == "freeze worker" else kill)(victim)
    return int(checkpoints[-1].stem) if checkpoints else 0


def _check_recovery(fault, ending, sound):
    """The right bytes are not enough: training again from the start would give them too."""
    summary = ending.summary
    if fault.victim and fault.moment == "final write":
        return  # no round was left to lose
    starts = [summary["resumed_from"] or 0, *(r["from_round"] for r in summary["restarts"])]
    expect(
        summary["cached"] or starts[-1] >= sound,
        f"the checkpoint at round {sound} was not used\n{ending.stderr}",
    )
    if fault.victim and fault.moment in ("matrix", "round", "checkpoint"):
        expect(summary["restarts"], "the manifest records no restart")
    if fault.kind == "truncated checkpoint":
        expect("is damaged" in ending.stderr, f"the damage is not reported\n{ending.stderr}")
