"""The job that the ranks are given, and the result that they return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.cluster.cluster import Worker
from orchestrator.engines.history import History, PruningThreshold
from orchestrator.ingest.shards import Coding, RowSet
from orchestrator.records.manifest import Inputs, Machine, Restart, Round
from orchestrator.records.schema import Bins, ClassValue
from orchestrator.store.checkpoints import Checkpoint
from orchestrator.store.folder import Folder


@dataclass(frozen=True)
class Job:
    inputs: Inputs
    bins: Bins
    classes: list[ClassValue] | None
    sets: dict[str, RowSet]
    """The rows by name: `train`, and perhaps `validation`, `stopping` and the watched holdouts."""
    checkpoints: Folder | None = None
    """The store to keep checkpoints in, if any."""
    sends_checkpoints: bool = False
    """Whether the driver keeps the checkpoints, in place of a store."""
    resume: Checkpoint | None = None
    expected: list[str] | None = None
    """In a replay, the digest of each round. The ranks stop at the first that differs."""
    inherited: bytes | None = None
    """The trees of the run that this one continues, on this run's codes."""
    origin: str | None = None
    """The model digest after those trees."""
    on_disk: bool = False
    """Whether the ranks keep their matrices on disk, for want of memory."""
    code: bytes | None = None
    """The user's own objective and metric, pickled."""
    threshold: PruningThreshold | None = None
    """For a search trial, the scores that it must reach so as not to be pruned."""
    matrix_cache_key: str | None = None
    """Jobs with the same value here have the same rows, so a worker keeps its matrices for them."""
    matrix_slot: int = 0
    """A worker keeps one shard in each slot, so that folds need not take each other's place."""

    @property
    def coding(self) -> Coding:
        return Coding(self.bins.categories, self.classes)

    def resumed_history(self) -> History:
        """Return the history that training starts from, which is empty without a checkpoint."""
        earlier = self.resume or Checkpoint([], [], b"")
        return History(self.inputs.recipe, earlier.history, earlier.repairs)

    def ending_at(self, rounds: int) -> "Job":
        """Return this job cut to `rounds`: a run of its own, which replays like any other."""
        recipe = self.inputs.recipe.model_copy(update={"rounds": rounds})
        return replace(self, inputs=self.inputs.model_copy(update={"recipe": recipe}))

    def pruned_by(self, history: Sequence[Round]) -> "Job":
        """Return this job cut to where these rounds miss its threshold, if they do."""
        end = self.threshold and self.threshold.stops(history)
        return self.ending_at(end) if end else self


@dataclass(frozen=True)
class TrainingResult:
    """The result of a job. An engine gives the first three fields, and `train_job` the others."""

    history: History
    model: bytes | None
    """The trees, at least up to the best round. None if no round was sound."""
    rows: list[int]
    """The training rows that each rank held."""
    workers: Sequence[Worker] = ()
    machines: Sequence[Machine] = ()
    resumed_from: int | None = None
    restarts: Sequence[Restart] = ()
    on_disk: bool = False
