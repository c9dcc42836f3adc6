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


@dataclass(frozen=True)
class Fault:
    kind: str
    moment: str
    engine: str
    trap: Trap
    victim: str | None
    """A worker's name, which is also its rank, or WRITER, or None for the driver."""
    share: float
    """How much of a truncated checkpoint is left."""

    def __str__(self):
        victim = "the driver" if self.victim is None else f"worker {self.victim}"
        whom = "" if self.kind == "full disk" else f", {victim}"
        return f"{self.engine}: {self.kind} at {self.trap.site} {self.trap.skip}{whom}"


def draw(kind, moment, engine, seed):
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
    victim = WRITER if victim and site == "chunk" else victim
    trap = Trap(site, chance.choice(skips.get(site, [0])), held)
    return Fault(kind, moment, engine, trap, victim, chance.random())


def campaign(count, seed):
    """Each kind at each moment comes up once in 30 faults, and on each engine once in 60."""
    chance, faults = random.Random(seed), []
    cells = list(itertools.product(KINDS, SITES))
    offsets = {cell: chance.randrange(len(ENGINES)) for cell in cells}
    for lap in range(-(-count // len(cells))):
        for cell in chance.sample(cells, len(cells)):
            engine = ENGINES[(lap + offsets[cell]) % len(ENGINES)]
            faults.append(draw(*cell, engine, f"{seed} {lap}"))
    return faults[:count]
