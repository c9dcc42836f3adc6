"""What either kind of audit reports back, and how it gets its workers."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.collective.worker_group import RankTask, reserve_workers
from orchestrator.engines.job import Job
from orchestrator.engines.memory import must_use_disk
from orchestrator.engines.retries import choose_workers
from orchestrator.records.base import Metrics
from orchestrator.records.manifest import Machine
from orchestrator.results.verdicts import Flaw

T = TypeVar("T")
Facts = dict[str, tuple[object, object]]
"""By name, what was found and what is recorded."""


@dataclass(frozen=True)
class Findings:
    machines: list[Machine]
    differing: list[int]
    base_score: list[float]
    metrics: dict[int, Metrics]
    facts: Facts
    checked: list[str]
    not_checked: list[str]
    flaws: Sequence[Flaw] = ()
    unproved: str | None = None
    """What a verdict needs, and could not be checked."""


def on_ranks(cluster: Cluster, task: RankTask[T], job: Job, plan: Any) -> tuple[T, list[Machine]]:
    """Run `task` with the job and the plan on each rank. Return the first one's result.

    After the loss of a worker, the plan's `resume` is the part of that result that was kept.
    """
    kept = deque[Any](maxlen=1)

    def rounds_done() -> int:
        return len(kept[-1].metrics) if kept else 0

    def attempt() -> tuple[T, list[Machine]]:
        workers, machines = choose_workers(cluster, job)
        placed = replace(job, on_disk=must_use_disk(cluster, job, workers))
        resumed = replace(plan, resume=kept[-1]) if kept else plan
        if rounds_done():
            cluster.notify(f"Going on after the {rounds_done():,} round(s) already checked.")
        with reserve_workers(cluster, workers, kept.append) as worker_group:
            return worker_group.run(task, (placed, resumed))[0], machines

    return cluster.retrying(attempt, rounds_done)
