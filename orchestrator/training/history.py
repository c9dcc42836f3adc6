"""The course of a run, which both engines keep alike on every rank."""

import math
import statistics
import time
from collections.abc import Sequence

import numpy as np
from xgboost import Booster

from orchestrator.cluster.collective.communicator import Abandoned, Communicator
from orchestrator.errors import StoreError
from orchestrator.events import Notice, RoundDone
from orchestrator.records.base import Metrics
from orchestrator.records.manifest import Repair, Round
from orchestrator.records.recipe import Recipe
from orchestrator.store.checkpoints import Checkpoint, save_checkpoint
from orchestrator.training.job import Failure, Job, Trail
from orchestrator.training.objectives.metrics import defined
from orchestrator.trees.forest import Forest

CHECKPOINT_SECONDS = 5.0
_CHECKPOINT_SHARE = 0.02
"""Checkpoints of a large model are spaced out, so that they take no more of the time than this."""
_NEIGHBOURS, _UNUSUAL = 10, 10


class Ledger:
    def __init__(self, recipe: Recipe, history: Sequence[Round] = ()) -> None:
        """Take over as much of `history` as this recipe would have trained."""
        self.recipe = recipe
        self.history: list[Round] = []
        self._best, self._best_score = 0, -math.inf
        for entry in history:
            if not self.is_complete:
                self.add(entry)

    def add(self, entry: Round) -> None:
        if self.recipe.early_stopping:
            name = self.recipe.metrics[-1]
            value = entry.metrics["validation"][name]
            score = -math.inf if value is None else value if self.recipe.maximises(name) else -value
            if score > self._best_score:
                self._best, self._best_score = len(self.history), score
        else:
            self._best = len(self.history)
        self.history.append(entry)

    @property
    def best(self) -> int:
        """The round that the saved model ends with."""
        return self._best

    @property
    def is_complete(self) -> bool:
        patience = self.recipe.early_stopping or math.inf
        rounds = len(self.history)
        return rounds >= self.recipe.rounds or rounds - 1 - self._best >= patience


class RoundMonitor:
    """A rank's ledger, with the duties between rounds: events, checkpoints and stopping."""

    def __init__(self, job: Job, comm: Communicator) -> None:
        self._job, self._comm = job, comm
        self.ledger = Ledger(job.inputs.recipe, job.resume.history if job.resume else ())
        self.repairs: list[Repair] = [
            repair
            for repair in (job.resume.repairs if job.resume else ())
            if repair.round < self.round
        ]
        self.failure: Failure | None = None
        self._differs = False
        self._saved = self.round
        self._began = time.monotonic()
        self._due = self._began + CHECKPOINT_SECONDS
        self._complained = False

    @property
    def round(self) -> int:
        """The next one, which is also how many there are."""
        return len(self.ledger.history)

    @property
    def is_over(self) -> bool:
        threshold = self._job.threshold
        pruned = threshold is not None and threshold.stops(self.ledger.history) is not None
        return self.ledger.is_complete or pruned or self._differs or self.failure is not None

    @property
    def trail(self) -> Trail:
        return Trail(history=self.ledger.history, repairs=self.repairs, failure=self.failure)

    def digest(self, forest: Forest) -> str:
        """The model digest, were `forest` to be the next round."""
        job, history = self._job, self.ledger.history
        if history:
            return forest.digests(history[-1].digest)[0]
        schema = job.inputs.dataset.layout
        origin = job.origin or forest.origin(schema, job.bins.categories, job.classes)
        return forest.digests(origin)[0]

    def record(self, forest: Forest, digest: str, metrics: Metrics) -> None:
        round, expected = self.round, self._job.expected
        largest = float(np.max([tree.worst_leaf[1] for tree in forest.rounds[0]]))
        self.ledger.add(Round(digest=digest, metrics=metrics, largest_leaf=defined(largest)))
        self._differs = expected is not None and expected[round : round + 1] != [digest]
        self._comm.send(RoundDone(round, self.ledger.recipe.rounds, metrics))

    def synchronise(self) -> bool:
        """Stop all ranks if the driver has gone. Returns whether to checkpoint now."""
        votes = [self._comm.is_cancelled(), self._comm.rank == 0 and time.monotonic() > self._due]
        cancelled, due = self._comm.allreduce(np.array(votes, np.int64))
        if cancelled:
            raise Abandoned
        self._began = time.monotonic()
        return bool(due)

    def checkpoint(self, model: bytes) -> None:
        """A checkpoint that cannot be written costs nothing yet, so training goes on."""
        store = self._job.checkpoints
        if store is not None and self._comm.rank == 0 and self.round > self._saved:
            state = Checkpoint(self.ledger.history, self.repairs, model)
            try:
                save_checkpoint(store, self._job.inputs.checkpoint_id, state)
                self._saved, self._complained = self.round, False
            except StoreError as error:
                if not self._complained:
                    self._comm.send(Notice(f"{error} Training goes on without this checkpoint."))
                self._complained = True
        now = time.monotonic()
        self._due = now + max(CHECKPOINT_SECONDS, (now - self._began) / _CHECKPOINT_SHARE)


def raw(booster: Booster) -> bytes:
    return bytes(booster.save_raw("ubj"))


def flagged_rounds(history: Sequence[Round]) -> list[int]:
    """Rounds whose largest leaf is not finite, or dwarfs those both before and after it."""
    sizes = [math.inf if entry.largest_leaf is None else entry.largest_leaf for entry in history]
    flagged = []
    for round, size in enumerate(sizes):
        sides = (sizes[max(round - _NEIGHBOURS, 0) : round], sizes[round + 1 :][:_NEIGHBOURS])
        usual = max((statistics.median(side) for side in sides if side), default=math.inf)
        # Leaves shrink fast at first, so a first round is only unusual beside the very next.
        usual = max(usual, *sizes[1:2]) if round == 0 and sizes[1:] else usual
        if size == math.inf or size > _UNUSUAL * usual > 0:
            flagged.append(round)
    return flagged
