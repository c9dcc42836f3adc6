"""Which faults a seed stands for."""

import itertools
import random
from dataclasses import dataclass

from benchmarks.faults.traps import CHECKPOINT_ROUNDS, Trap

ROUNDS = 10
ENGINES = ("portable", "pinned")
KINDS = (
    *("kill worker", "kill rank 0", "kill driver"),
    *("freeze worker", "full disk", "truncated checkpoint"),
)
SITES = {
    "ingest": ("spill", "chunk"),
    "matrix": ("load", "matrix"),
    "round": ("boost",),
    "checkpoint": ("checkpoint",),
    "final write": ("stored model", "stored manifest", "saved model", "saved manifest"),
}
"""By moment."""
WRITER = "that writes"
_DEATHS = KINDS[:4]
WORKS = {
    "train": list(itertools.product(KINDS, SITES)),
    "on-disk": list(itertools.product(KINDS, SITES)),
    "s3": list(itertools.product((*_DEATHS, KINDS[5], "S3 outage", "S3 errors"), SITES)),
    # A replay writes no checkpoint to a store, and its workers are gone when it saves its run.
    "replay": [
        *itertools.product(_DEATHS, ("ingest", "matrix", "round")),
        *itertools.product(("kill driver", "full disk"), ["final write"]),
    ],
    # In a search each worker is the rank 0 of its trial.
    "search": list(itertools.product(("kill worker", *KINDS[2:5]), SITES)),
}
"""For each kind of work, the kinds of fault and the moments that it can have."""


@dataclass(frozen=True)
class Fault:
    kind: str
    moment: str
    engine: str
    trap: Trap
    victim: str | None
    """A worker's name, which is also its rank, or WRITER, or None for the driver."""
    share: float
    """How much of a truncated checkpoint is left, or which error S3 gives."""
    work: str = "train"

    @property
    def kills_driver(self):
        return self.victim is None and self.kind in ("kill driver", "truncated checkpoint")

    @property
    def stops_a_rank(self):
        return bool(self.victim) and self.moment in ("matrix", "round", "checkpoint")

    @property
    def may_come_too_late(self):
        """While rank 0 writes the last checkpoint, the other ranks may already have ended."""
        is_last = (self.trap.site, self.trap.skip) == ("checkpoint", ROUNDS // CHECKPOINT_ROUNDS)
        return is_last and self.victim in ("1", "2")

    def __str__(self):
        victim = "the driver" if self.victim is None else f"worker {self.victim}"
        whom = f", {victim}" if self.victim or self.kills_driver else ""
        return f"{self.work}, {self.engine}: {self.kind} at {self.trap.site} {self.trap.skip}{whom}"


def draw(kind, moment, engine, seed, work="train"):
    chance = random.Random(f"{kind} {moment} {engine} {seed}")
    victims = {
        "kill worker": "12",
        "kill rank 0": "0",
        "freeze worker": "012",
        # A checkpoint is only read after a death, and at the end only the driver's matters.
        "truncated checkpoint": [None] if moment == "final write" else [None, "0"],
    }
    victim, sites = chance.choice(victims.get(kind, [None])), SITES[moment]
    if moment == "final write" and kind not in ("kill driver", "full disk"):
        sites = sites[:2]  # after these, the run is in the store and its workers are gone
    if moment == "final write" and work == "replay":
        sites = SITES[moment][2:]
    if moment == "ingest" and kind == "kill rank 0":
        sites = sites[:1]  # not every worker gets a chunk to write
    site, early = chance.choice(sites), kind != "truncated checkpoint"
    skips = {
        "boost": range(0 if early else CHECKPOINT_ROUNDS + 1, ROUNDS),
        "checkpoint": range(0 if early else 1, ROUNDS // CHECKPOINT_ROUNDS + 1),
    }
    # The victim itself is held, at the sites that each worker passes.
    held = victim if site in ("spill", "load", "matrix", "boost") else None
    if kind == "truncated checkpoint" and site == "boost":
        held = "0"  # or it might be writing a longer checkpoint meanwhile
    if victim and (site == "chunk" or (work, site) == ("search", "checkpoint")):
        victim = WRITER
    trap = Trap(site, chance.choice(skips.get(site, [0])), held)
    return Fault(kind, moment, engine, trap, victim, chance.random(), work)


def campaign(count, seed, works=tuple(WORKS)):
    """Each work has each of its faults once in a lap, and on each engine once in two laps."""
    chance, faults = random.Random(seed), []
    cells = [(work, *cell) for work in works for cell in WORKS[work]]
    offsets = {cell: chance.randrange(len(ENGINES)) for cell in cells}
    for lap in range(-(-count // len(cells))):
        for cell in chance.sample(cells, len(cells)):
            work, kind, moment = cell
            engine = ENGINES[(lap + offsets[cell]) % len(ENGINES)]
            engine = "portable" if work == "on-disk" else engine  # the only one that can
            faults.append(draw(kind, moment, engine, f"{seed} {lap} {work}", work))
    return faults[:count]
