"""The interface of an engine, which grows a job's trees on its workers."""

from abc import ABC, abstractmethod
from typing import ClassVar

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.collective.worker_group import WorkerGroup
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.ingest.shards import RowSet
from orchestrator.records.manifest import Inputs, Layout
from orchestrator.records.recipe import Recipe
from orchestrator.records.workflow import Pin


class Engine(ABC):
    """One way to train, with one guarantee. `engines.py` lists them."""

    exact: ClassVar[bool]
    """Whether its sums are exact, so that metrics and single rounds rebuild on any cluster."""
    holds_values: ClassVar[bool]
    """Whether a rank holds its training rows' values, and not only their bins."""

    def layout(
        self, cluster: Cluster, pin: Pin, recipe: Recipe, sets: dict[str, RowSet]
    ) -> Layout | None:
        """Choose the ranks and threads of a new run, if its model will depend on them."""
        return None

    def can_resume(self, inputs: Inputs) -> bool:
        """Tell whether a checkpoint holds all that the later rounds depend on."""
        # A GPU's margins can be restored only a round at a time, and a forest adds single trees.
        return inputs.device == "cpu" or inputs.recipe.params["num_parallel_tree"] == 1

    def can_use_disk(self, inputs: Inputs) -> bool:
        return False

    @abstractmethod
    def workers(self, cluster: Cluster, job: Job) -> list[Worker]:
        """Return the workers for the next attempt, waiting for those that it needs."""

    @abstractmethod
    def train(self, worker_group: WorkerGroup, job: Job) -> TrainingResult:
        """Make one attempt, from the job's checkpoint if it has one."""
