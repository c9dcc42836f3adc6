"""One rank's pass through a recorded run. It computes gradients and metrics as training does."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from orchestrator.auditing.independent.bin_codes import Cuts, Router
from orchestrator.auditing.independent.column_sampling import Draws, Luck
from orchestrator.auditing.independent.gains import Rules
from orchestrator.auditing.independent.judge import Case
from orchestrator.auditing.independent.shard import CodedShard, Start, load
from orchestrator.auditing.independent.vector_leaves import judge_of
from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.job import Job
from orchestrator.engines.monitor import RoundMonitor
from orchestrator.engines.portable import guard
from orchestrator.engines.portable.gradients import Gradients, RawGradients, evaluator_for
from orchestrator.events import Progress
from orchestrator.exact.arrays import F32
from orchestrator.ingest.shards import RowSet
from orchestrator.model.forest import Tree
from orchestrator.objectives.registry import fit_base_score
from orchestrator.records.base import Metrics
from orchestrator.results.verdicts import Flaw

MOST_FLAWS = 20
"""Only this many flaws are described. One wrong tree puts all later gradients in doubt."""


@dataclass(frozen=True)
class CheckPlan:
    inherited: list[Tree]
    """The parent's trees, which are applied but not judged."""
    rounds: list[list[Tree]]
    chosen: list[int]
    """The rounds to judge, ascending."""
    start_margin: list[float]
    categories: list[list[str]]
    """Each feature's categories, to describe the trees with."""
    retakes: dict[int, int]
    """How often `eta` was halved, for each round that was repaired."""
    growth: Growth
    holdouts: dict[str, RowSet]
    """The sets to score once, with the whole model."""
    gpu_start: list[float] | None = None
    """In an earlier GPU run, where all but the `holdouts` started, in place of `start_margin`."""
    past_best: int = 0
    """How many of the last `rounds` are not in the model."""
    resume: "Proof | None" = None
    """What an earlier attempt of this check had found when it lost a worker."""


@dataclass
class Proof:
    """What the ranks found. Each of them finds the same."""

    base_score: list[float]
    """The intercept, fitted to the rows again."""
    metrics: dict[int, Metrics] = field(default_factory=dict)
    holdouts: Metrics = field(default_factory=dict)
    differing: list[int] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)
    """Why the guard rejects the first attempt at each repaired round."""
    unjudged: int = 0
    """How many nodes' choice of a split could not be judged."""
    luck: Luck | None = None
    """The tally of XGBoost's column draws, if it made any."""


def check_rank(task: tuple[Job, CheckPlan], comm: Communicator) -> Proof:
    job, plan = task
    categories, max_bin = job.bins.categories, job.inputs.recipe.params["max_bin"]
    theirs = Cuts.of_trees(plan.inherited, categories)
    inherited = [Router(tree, theirs) for tree in plan.inherited]
    # Other rows than the training rows can lie outside the bins, so they get cuts of their own.
    binned, exact = Cuts.of_bins(job.bins, max_bin), Cuts.of_trees(chain(*plan.rounds), categories)
    with ThreadPoolExecutor(comm.threads) as pool:
        shards = {}
        for name, rows in (job.sets | plan.holdouts).items():
            cuts = binned if name == "train" else exact
            gpu_start = plan.gpu_start if name in job.sets else None
            start = Start(gpu_start or plan.start_margin, theirs, inherited)
            shards[name] = CodedShard(load(job, rows, cuts, start, comm), cuts, comm, pool)
        with comm.connected():
            return _Checker(job, plan, shards, comm, pool).check()


class _Checker:
    def __init__(
        self,
        job: Job,
        plan: CheckPlan,
        shards: dict[str, CodedShard],
        comm: Communicator,
        pool: Executor,
    ) -> None:
        self._job, self._plan, self._shards, self._comm = job, plan, shards, comm
        self._recipe = recipe = job.inputs.recipe
        self._train = shards["train"]
        self._evaluators = {
            name: evaluator_for(job, shard.rows, comm, pool) for name, shard in shards.items()
        }
        self._gradients = Gradients(self._evaluators["train"], guarded=recipe.guard != "off")
        self._rules = Rules.of(recipe.params, plan.growth)
        self._names = [feature.name for feature in job.inputs.dataset.table_schema.features]
        monotone = recipe.params.get("monotone_constraints") or [0] * len(self._names)
        self._directions = np.array(monotone, np.int64)
        base_score = fit_base_score(self._train.rows, recipe.params, comm.allreduce)
        draws = Draws(recipe, len(self._names), 0)
        luck = None if draws.are_known else Luck(recipe, draws, job.inputs.inherited_rounds)
        self._proof = plan.resume or Proof(base_score, luck=luck)
        self._in_model = len(plan.rounds) - plan.past_best

    def check(self) -> Proof:
        plan, proof = self._plan, self._proof
        monitor = RoundMonitor(self._job, self._comm)
        chosen = set(plan.chosen) - set(proof.metrics)
        now = None
        for round, trees in enumerate(plan.rounds[: plan.chosen[-1] + 1]):
            if monitor.synchronise():
                monitor.keep(proof)
            for name, shard in self._shards.items():
                if name in plan.holdouts and round >= self._in_model:
                    continue
                if name != "train" or round not in chosen:
                    routers = [Router(tree, shard.cuts) for tree in trees]
                    shard.margin = self._after(shard, routers, in_training=name in self._job.sets)
            if round not in chosen:
                now = None
                continue
            before = now or self._gradients.compute(round, self._train.margin)
            now = self._check_round(round, before)
            self._train.margin = now.margin
            proof.metrics[round] = {"train": self._evaluators["train"].metrics(now.metric_sums)}
            proof.metrics[round] |= {n: self._metrics(n) for n in self._job.sets if n != "train"}
            self._comm.send(Progress("Checking", len(proof.metrics), len(plan.chosen)))
        proof.holdouts = {name: self._metrics(name) for name in plan.holdouts}
        return proof

    def _metrics(self, name: str) -> dict[str, float | None]:
        evaluator = self._evaluators[name]
        return evaluator.metrics(evaluator.evaluate(self._shards[name].margin))

    def _after(
        self, shard: CodedShard, trees: list[Router], scale: float = 1, in_training: bool = True
    ) -> F32:
        """Return the shard's margins with a round's trees added, as the run's device adds them."""
        together = (
            in_training and self._plan.growth.adds_forest_first and shard.margin.shape[1] == 1
        )
        margin = np.zeros_like(shard.margin) if together else shard.margin.copy()
        for tree in trees:
            shard.add(margin, tree, shard.leaves(tree), scale)
        with np.errstate(over="ignore", invalid="ignore"):
            return shard.margin + margin if together else margin

    def _check_round(self, round: int, old: RawGradients) -> RawGradients:
        """Judge a round, given the gradients before it. Return those after it."""
        proof, shard = self._proof, self._train
        pairs = self._gradients.quantise(old, self._comm.allreduce)
        draws = Draws(self._recipe, len(self._names), round)
        eta = self._recipe.eta_at(round) * 0.5 ** self._plan.retakes.get(round, 0)
        case = Case(self._recipe, self._rules, shard, self._directions, self._names, draws, eta)
        trees = [Router(tree, shard.cuts) for tree in self._plan.rounds[round]]
        flaws = []
        margin = shard.margin.copy()
        for at, router in enumerate(trees):
            tree, leaves = router.tree, shard.leaves(router)
            judge = judge_of(case, router, leaves, pairs.gradient, pairs.hessian)
            for kind, node, detail in judge.complaints():
                if kind == "statistics" and round >= self._in_model:
                    continue  # they are in no model, and may be another XGBoost's
                path = tree.describe_path(tree.nodes[node], self._names, self._plan.categories)
                flaws.append(Flaw(round, at, kind, f"the node at {path} {detail}"))
            if proof.luck and judge.excused:
                objection = proof.luck.add(round, router, judge.excused, draws.pool, self._names)
                if objection:
                    flaws.append(Flaw(round, at, "columns", objection))
            proof.unjudged += int(judge.unjudged.sum())
            shard.add(margin, router, leaves)
        if self._plan.growth.adds_forest_first and len(trees) > 1:
            margin = self._after(shard, trees)
        new = self._gradients.compute(round + 1, margin, old)
        if self._recipe.guard != "off":
            step = guard.Step(self._plan.rounds[round], pairs, old, new)
            for detail in self._of_guard(trees, step, round):
                flaws.append(Flaw(round, None, "repair", detail))
        if flaws:
            proof.differing.append(round)
        proof.flaws += flaws[: MOST_FLAWS - len(proof.flaws)]
        return new

    def _of_guard(self, trees: list[Router], step: guard.Step, round: int) -> list[str]:
        def tried(scale: float) -> RawGradients:
            margin = self._after(self._train, trees, scale)
            return self._gradients.compute(round + 1, margin, step.old)

        retakes = self._plan.retakes.get(round, 0)
        wrongs, reason = guard.review(step, retakes, tried, self._gradients, self._comm.allreduce)
        if reason:
            self._proof.reasons[round] = reason
        return wrongs
