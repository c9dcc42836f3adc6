"""Rebuilding single rounds of a portable run, each from the recorded trees before it."""

from dataclasses import dataclass

from xgboost import Booster

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.events import Progress
from orchestrator.records.base import Metrics
from orchestrator.training.job import Job
from orchestrator.training.portable.loading import loaded
from orchestrator.training.portable.rank import PortableRank, round_threads
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest


@dataclass(frozen=True)
class AuditPlan:
    model: bytes
    """The recorded model as `grafting.bare` gives it, without the rounds of a parent."""
    etas: dict[int, float]
    """The rounds to rebuild, ascending, with the learning rate that each was taken with."""
    resume: "Rebuilt | None" = None
    """What an earlier attempt of this audit had found when it lost a worker."""


@dataclass(frozen=True)
class Rebuilt:
    base_score: list[float]
    """The intercept, fitted to the rows again."""
    same_trees: dict[int, bool]
    metrics: dict[int, Metrics]
    """The recorded model's metrics after each of the rebuilt rounds."""


def audit_rank(task: tuple[Job, AuditPlan], comm: Communicator) -> Rebuilt:
    job, plan = task
    with loaded(job, comm) as shard, comm.connected(), round_threads(job, comm) as pool:
        return _Auditor(job, comm, shard, pool).audit(plan)


class _Auditor(PortableRank):
    def audit(self, plan: AuditPlan) -> Rebuilt:
        recorded = self._configured(model_file.load(plan.model))
        rebuilt = plan.resume or Rebuilt(self._base_score, {}, {})
        same, metrics = rebuilt.same_trees, rebuilt.metrics
        self._follow(recorded)  # margins only move forward, so all rounds together make one pass
        margins = self._margins
        for round, eta in plan.etas.items():
            if round in same:
                continue
            if self._monitor.synchronise():
                self._monitor.keep(rebuilt)
            raw = self._gradients.compute(round, margins("train", round)) if round else self._now
            pairs = self._gradients.quantise(raw, self._comm.allreduce)
            booster = self._configured(recorded[:round]) if round else self._booster
            booster.set_param({"eta": eta})
            self._boost(booster, round, pairs)
            same[round] = _meaning(booster, round) == _meaning(recorded, round)
            metrics[round] = {name: self._metrics(name, round + 1) for name in self._evaluators}
            self._comm.send(Progress("Auditing", len(same), len(plan.etas)))
        return rebuilt


def _meaning(booster: Booster, round: int) -> list[bytes]:
    return [tree.meaning() for tree in Forest.of_round(booster, round).rounds[0]]
