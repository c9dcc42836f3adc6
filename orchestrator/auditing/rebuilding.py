"""The audit in which XGBoost grows recorded rounds again, each from the trees before it.

`rebuild` runs on the driver, and `_Auditor` on each rank.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from xgboost import Booster

from orchestrator.auditing.findings import Facts, Findings, on_ranks
from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.compat.xgboost_booster import ready_to_boost
from orchestrator.engines.divergence import Fault
from orchestrator.engines.job import Job
from orchestrator.engines.portable import guard
from orchestrator.engines.portable.gradients import GradientPairs, RawGradients
from orchestrator.engines.portable.guard import MAX_RETAKES
from orchestrator.engines.portable.rank import PortableRank, on_rank
from orchestrator.errors import EngineFault
from orchestrator.events import Progress
from orchestrator.exact.arrays import F32, F64, I32
from orchestrator.model import model_file
from orchestrator.model.forest import Forest, Tree, cover_tolerance
from orchestrator.records.base import Metrics
from orchestrator.records.manifest import Machine, Result
from orchestrator.results.verdicts import spans


@dataclass(frozen=True)
class AuditPlan:
    model: bytes
    """The recorded model as `model_file.bare` gives it, without the rounds of a parent."""
    rounds: list[int]
    """The rounds to rebuild, ascending. Those past the model's end follow it without a gap."""
    retakes: dict[int, int]
    """How often `eta` was halved, for each round that was repaired."""
    resume: "Rebuilt | None" = None
    """What an earlier attempt of this audit had found when it lost a worker."""


@dataclass(frozen=True)
class Rebuilt:
    base_score: list[float]
    """The intercept, fitted to the rows again."""
    same_trees: dict[int, bool] = field(default_factory=dict)
    metrics: dict[int, Metrics] = field(default_factory=dict)
    """The metrics after each of those rounds, of the trees that the manifest has digests of."""
    false_statistics: list[int] = field(default_factory=list)
    """The rounds with the same trees, but other covers, gains or weights."""
    false_repairs: list[int] = field(default_factory=list)
    """The rounds in which the guard would have taken another `eta`."""
    later: list[list[Tree]] = field(default_factory=list)
    """The rounds past the model's end, as far as they give the recorded digests."""


def rebuild(
    cluster: Cluster,
    result: Result,
    job: Job,
    finished: Booster,
    chosen: list[int],
    later: list[int],
) -> Findings:
    """Compare the chosen rounds, and those `later` than the model's, with what XGBoost grows."""
    rebuilt, machines = grow_again(cluster, result, job, finished, chosen + later)
    gaps = []
    if job.inputs.recipe.guard != "off":
        gaps.append("whether the guard accepts the rounds that were not repaired")
    if result.holdouts:
        gaps.append("the holdouts")
    differing = [round for round, same in rebuilt.same_trees.items() if not same]
    false = {"covers, gains or weights": rebuilt.false_statistics, "repairs": rebuilt.false_repairs}
    facts: Facts = {f"{what} of round(s) {spans(at)}": (at, []) for what, at in false.items()}
    checked = [f"the trees, their statistics and the metrics of round(s) {spans(chosen)}"]
    return Findings(machines, differing, rebuilt.base_score, rebuilt.metrics, facts, checked, gaps)


def grow_again(
    cluster: Cluster, result: Result, job: Job, finished: Booster, rounds: list[int]
) -> tuple[Rebuilt, list[Machine]]:
    """Grow these rounds of the `finished` model's run. Those past its end must all be there."""
    bare = model_file.bare(finished, model_file.categories_of(finished))
    added = model_file.sliced(bare, result.inputs.inherited_rounds, finished.num_boosted_rounds())
    plan = AuditPlan(model_file.to_bytes(added), rounds, halvings_of(result))
    # Without twins: a recorded tree may split anywhere, and the plain layout is their test.
    sets = job.sets | {"train": replace(job.sets["train"], holed=())}
    return on_ranks(cluster, audit_rank, replace(job, sets=sets), plan)


def halvings_of(result: Result) -> dict[int, int]:
    """Return how often `eta` was halved in each repaired round, within what the guard can do."""
    most = MAX_RETAKES if result.inputs.recipe.guard == "repair" else 0
    return {repair.round: min(max(repair.retakes, 0), most) for repair in result.repairs}


def audit_rank(task: tuple[Job, AuditPlan], comm: Communicator) -> Rebuilt:
    job, plan = task
    return on_rank(job, comm, lambda *held: _Auditor(job, comm, *held).audit(plan))


class _Auditor(PortableRank):
    def audit(self, plan: AuditPlan) -> Rebuilt:
        try:
            self._check_kernels()
        except Fault as fault:  # or else an honest run would be said to differ
            raise EngineFault(fault.failure.message) from None
        recorded = self._configured(model_file.load(plan.model))
        rebuilt = plan.resume or Rebuilt(self._base_score)
        in_model = recorded.num_boosted_rounds()
        self._follow(recorded)  # margins only move forward, so all rounds together make one pass
        for round in plan.rounds:
            if round in rebuilt.same_trees:
                continue
            # The later rounds rest on each other, so another attempt must begin with the first.
            if self._monitor.synchronise() and round <= in_model:
                self._monitor.keep(rebuilt)
            old = self._before(round)
            retakes = plan.retakes.get(round, 0)
            pairs = self._gradients.snap(old, self._comm.allreduce(old.exponents))
            booster = recorded
            if round < in_model:
                booster = self._up_to(recorded, round)
            booster.set_param({"eta": self._recipe.eta_at(round) * 0.5**retakes})
            self._boost(booster, round, pairs)
            grown = Forest.of_round(booster, round)
            if round < in_model:
                _compare(grown.rounds[0], recorded, round, rebuilt)
            elif not self._extend(grown, round, rebuilt):
                break
            if retakes and not self._was_repaired(grown.rounds[0], pairs, old, round, retakes):
                rebuilt.false_repairs.append(round)
            scored = {name: self._metrics(name, round + 1) for name in self._evaluators}
            rebuilt.metrics[round] = scored
            self._comm.send(Progress("Auditing", len(rebuilt.metrics), len(plan.rounds)))
        return rebuilt

    def _up_to(self, recorded: Booster, round: int) -> Booster:
        """Return a booster with the rounds before `round`, to grow that one on."""
        if not round:  # recorded[:0] would be the whole model
            return self._booster
        booster = self._configured(recorded[:round])
        ready_to_boost(booster, self._shard.matrices["train"])
        return booster

    def _before(self, round: int) -> RawGradients:
        return self._gradients.compute(round, self._margins("train", round)) if round else self._now

    def _extend(self, grown: Forest, round: int, rebuilt: Rebuilt) -> bool:
        """Note a round past the best one. Return whether it has the recorded digest."""
        assert self._job.expected is not None
        previous, recorded = self._job.expected[round - 1 : round + 1]
        rebuilt.same_trees[round] = same = grown.digests(previous) == [recorded]
        if same:
            rebuilt.later.extend(grown.rounds)
        return same

    def _was_repaired(
        self, trees: list[Tree], pairs: GradientPairs, old: RawGradients, round: int, retakes: int
    ) -> bool:
        """Tell whether the guard halves `eta` just that often. Or else any round could be muted."""
        with_leaves = self._shard.on_gpu["train"].with_leaves if self._gpu else self._routing(trees)

        def tried(scale: float) -> RawGradients:
            margin = with_leaves(old.margin, [[tree.scaled(scale) for tree in trees]])
            return self._gradients.compute(round + 1, margin, old)

        step = guard.Step(trees, pairs, old, tried(1))
        wrongs, _ = guard.review(step, retakes, tried, self._gradients, self._comm.allreduce)
        return not wrongs

    def _routing(self, trees: list[Tree]) -> Callable[[F32, list[list[Tree]]], F32]:
        """Find the stored rows' leaves once. Return what adds those of trees with these splits."""
        leaves = np.empty((len(trees), len(self._shard.rows["train"])), np.int32)
        for block, rows in self._shard.stored():
            leaves[:, block] = [tree.route(rows.features) for tree in trees]

        def with_leaves(margin: F32, rounds: list[list[Tree]]) -> F32:
            margin = margin.copy()
            for tree, of_rows in zip(*rounds, leaves, strict=True):
                with np.errstate(over="ignore", invalid="ignore"):
                    margin[:, tree.outputs] += tree.values[of_rows]
            return margin

        return with_leaves


def _compare(grown: list[Tree], recorded: Booster, round: int, rebuilt: Rebuilt) -> None:
    (claimed,) = Forest.of_round(recorded, round).rounds
    same = list(map(Tree.meaning, grown)) == list(map(Tree.meaning, claimed))
    rebuilt.same_trees[round] = same
    if same and not same_statistics(grown, claimed):
        rebuilt.false_statistics.append(round)


def same_statistics(true: Iterable[Tree], claimed: Iterable[Tree]) -> bool:
    """Tell whether equal trees have the same covers, gains and weights, but for rounding."""
    for ours, theirs in zip(true, claimed, strict=False):
        covers, gains, weights = zip(_statistics(theirs), _statistics(ours), strict=True)
        tolerance = cover_tolerance(ours.values.shape[1])
        with np.errstate(all="ignore"):
            # A gain is a difference of scores, and is rounded relative to those.
            own_scores = ours.cover[_splits(ours)] * (weights[1] ** 2).max(axis=1)
            slack = np.nan_to_num(8 * tolerance * (own_scores + np.abs(gains[1])), posinf=0)
        if not (
            np.allclose(*covers, rtol=tolerance, atol=0, equal_nan=True)
            and np.allclose(*gains, rtol=0, atol=slack, equal_nan=True)
            and np.allclose(*weights, rtol=tolerance, atol=0, equal_nan=True)
        ):
            return False
    return True


def _splits(tree: Tree) -> I32:
    return tree.nodes[tree.left[tree.nodes] >= 0]


def _statistics(tree: Tree) -> list[F64]:
    """Return what XGBoost reads of them: the covers of all nodes, and the rest of the splits."""
    columns = tree.cover[tree.nodes], tree.gain[_splits(tree)], tree.weight[_splits(tree)]
    return [column.astype(np.float64) for column in columns]
