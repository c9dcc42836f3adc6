"""The portable engine: the same model on any number of ranks."""

from dataclasses import replace

from orchestrator.cluster.cluster import Cluster, Worker
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.cluster.collective.worker_group import WorkerGroup
from orchestrator.engines.interface import Engine
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.engines.portable.loading import loaded
from orchestrator.engines.portable.rank import PortableRank, round_threads
from orchestrator.records.manifest import Inputs

_THREADED_CELLS = 2**13
"""With fewer values than this on a rank, a second thread costs more than it saves."""


class PortableEngine(Engine):
    exact, holds_values = True, False

    def can_use_disk(self, inputs: Inputs) -> bool:
        return inputs.device == "cpu"

    def workers(self, cluster: Cluster, job: Job) -> list[Worker]:
        return cluster.workers_or_survivors()[: job.sets["train"].most_ranks]

    def train(self, worker_group: WorkerGroup, job: Job) -> TrainingResult:
        results = worker_group.run(_train_rank, job)
        return replace(results[0], rows=[result.rows[0] for result in results])


def _train_rank(job: Job, comm: Communicator) -> TrainingResult:
    if job.sets["train"].present < _THREADED_CELLS * comm.size:
        comm = replace(comm, threads=1)
    with loaded(job, comm) as shard, comm.connected(), round_threads(job, comm) as pool:
        return PortableRank(job, comm, shard, pool).train()
