"""Rebuilding single rounds of a portable run, each from the recorded trees before it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from xgboost import Booster

from orchestrator.cluster.team import Team
from orchestrator.events import Progress
from orchestrator.records.base import Metrics
from orchestrator.training.job import Job
from orchestrator.training.loading import loaded
from orchestrator.training.portable import PortableRank
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest


@dataclass(frozen=True)
class AuditPlan:
    model: bytes
    """The recorded rounds, bare, without those of a parent."""
    etas: dict[int, float]
    """The rounds to rebuild, ascending, with the learning rate that each was taken with."""


@dataclass(frozen=True)
class Findings:
    base_score: list[float]
    """As the rows give it."""
    same_trees: dict[int, bool]
    metrics: dict[int, Metrics]
    """Of the recorded model, after each of those rounds."""


def audit_rank(task: tuple[Job, AuditPlan], team: Team) -> Findings:
    job, plan = task
    with loaded(job, team) as share, team.joined(), ThreadPoolExecutor(team.threads) as pool:
        return _Auditor(job, team, share, pool).audit(plan)


class _Auditor(PortableRank):
    def audit(self, plan: AuditPlan) -> Findings:
        recorded, same, metrics = self._configured(model_file.load(plan.model)), {}, {}
        self._follow(recorded)  # margins only move forward, so all rounds together make one pass
        margins = self._margins
        for round, eta in plan.etas.items():
            self._course.confer()
            draft = self._slopes.draft(round, margins("train", round)) if round else self._now
            pairs = self._slopes.pairs(draft, self._team.add_up)
            booster = self._configured(recorded[:round]) if round else self._booster
            booster.set_param({"eta": eta})
            self._boost(booster, round, pairs)
            same[round] = _meaning(booster, round) == _meaning(recorded, round)
            metrics[round] = {
                name: assessor.metrics(assessor.assess(margins(name, round + 1)))
                for name, assessor in self._assessors.items()
            }
            self._team.send(Progress("Auditing", len(same), len(plan.etas)))
        return Findings(self._base_score, same, metrics)


def _meaning(booster: Booster, round: int) -> list[bytes]:
    return [tree.meaning() for tree in Forest.of_round(booster, round).rounds[0]]
