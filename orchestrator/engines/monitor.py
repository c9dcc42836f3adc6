"""The bookkeeping that every rank does between rounds, in either engine."""

import math
import time

import numpy as np

from orchestrator.cluster.collective.communicator import Abandoned, Communicator, Kept
from orchestrator.engines.job import Job
from orchestrator.errors import StoreError
from orchestrator.events import Event, Notice, RoundDone
from orchestrator.exact.arrays import I64
from orchestrator.model.forest import Forest
from orchestrator.objectives.metrics import defined
from orchestrator.records.base import Metrics
from orchestrator.records.manifest import Repair, Round
from orchestrator.store.checkpoints import Checkpoint, save_checkpoint

CHECKPOINT_SECONDS = 5.0
_CHECKPOINT_SHARE = 0.02
"""Checkpoints of a large model are spaced out, so that they take no more of the time than this."""


class RoundMonitor:
    """Records each round in the history, reports it, writes checkpoints, and ends the run."""

    def __init__(self, job: Job, comm: Communicator) -> None:
        self._job, self._comm = job, comm
        self.history = job.resumed_history()
        self._differs = False
        self._saved = self.round
        self._began = time.monotonic()
        self._due = self._began + CHECKPOINT_SECONDS
        self._complained = False
        self._unsent: list[Event] = []

    @property
    def round(self) -> int:
        """The index of the next round, which is also the number of rounds so far."""
        return len(self.history.rounds)

    @property
    def is_over(self) -> bool:
        threshold = self._job.threshold
        pruned = threshold is not None and threshold.stops(self.history.rounds) is not None
        return self.history.is_complete or pruned or self._differs or bool(self.history.failure)

    def digest(self, forest: Forest) -> str:
        """Return the digest that the model would have with `forest` as its next round."""
        job, schema = self._job, self._job.inputs.dataset.table_schema
        before = self.history.rounds[-1].digest if self.round else job.origin
        return forest.digests(before or forest.origin(schema, job.bins.categories, job.classes))[0]

    def record(self, forest: Forest, digest: str, metrics: Metrics) -> None:
        """Add a round to the history. The driver hears of it at the next `report`."""
        round, expected = self.round, self._job.expected
        sizes = [tree.worst_leaf[1] for tree in forest.rounds[0]]
        largest = math.nan if any(map(math.isnan, sizes)) else max(sizes)
        self.history.add(Round(digest=digest, metrics=metrics, largest_leaf=defined(largest)))
        self._differs = expected is not None and expected[round : round + 1] != [digest]
        self._unsent.append(RoundDone(round, self.history.recipe.rounds, metrics))

    def record_repair(self, repair: Repair) -> None:
        self.history.repairs.append(repair)
        text = f"Repaired round {repair.round} with eta={repair.eta:g}: {repair.reason}."
        self._unsent.append(Notice(text))

    def report(self) -> None:
        """Send what has been recorded to the driver, in one message."""
        self._comm.send(*self._unsent)
        self._unsent.clear()

    def synchronise(self) -> bool:
        """Stop all ranks if the driver has gone, and return whether a checkpoint is due."""
        return self.heed(self._comm.allreduce(self.votes()))

    def votes(self) -> I64:
        """Return this rank's part in `synchronise`, for a caller that has an allreduce to share."""
        due = self._comm.rank == 0 and time.monotonic() > self._due
        return np.array([self._comm.is_cancelled(), due], np.int64)

    def heed(self, votes: I64) -> bool:
        """Finish `synchronise`, given the sum of all ranks' `votes`."""
        cancelled, due = votes.tolist()
        if cancelled:
            raise Abandoned
        self._began = time.monotonic()
        return bool(due)

    def checkpoint(self, model: bytes) -> None:
        """Save a checkpoint. A failure to write it loses nothing yet, so training goes on."""
        store = self._job.checkpoints
        state = Checkpoint(self.history.rounds, self.history.repairs, model)
        if self._job.sends_checkpoints and not self.is_over:
            self._comm.send(Kept(state))
        elif store is not None and self._comm.rank == 0 and self.round > self._saved:
            try:
                save_checkpoint(store, self._job.inputs.checkpoint_id, state)
                self._saved = self.round
                self._complained = False
            except StoreError as error:
                if not self._complained:
                    self._comm.send(Notice(f"{error} Training goes on without this checkpoint."))
                self._complained = True
        self._schedule()

    def keep(self, findings: object) -> None:
        """Have the driver keep an audit's findings so far. They are its checkpoint."""
        self._comm.send(Kept(findings))
        self._schedule()

    def _schedule(self) -> None:
        now = time.monotonic()
        self._due = now + max(CHECKPOINT_SECONDS, (now - self._began) / _CHECKPOINT_SHARE)
