"""One rank's rounds: XGBoost grows the trees, from our bins and our exact gradients."""

from concurrent.futures import Executor

import numpy as np
from xgboost import Booster

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.compat.xgboost_booster import reseed_column_sampler, with_no_trees
from orchestrator.events import Notice
from orchestrator.records.manifest import Repair
from orchestrator.training import boosters, matrices
from orchestrator.training.columns import check_columns, weigh_columns
from orchestrator.training.divergence import Fault, blow_up
from orchestrator.training.job import Job, TrainingResult
from orchestrator.training.margins import RunningMargins, offsets
from orchestrator.training.monitor import RoundMonitor
from orchestrator.training.objectives.evaluator import Evaluator
from orchestrator.training.objectives.registry import fit_base_score
from orchestrator.training.portable import guard
from orchestrator.training.portable.gradients import GradientPairs, Gradients
from orchestrator.training.portable.guard import Attempt, Guard
from orchestrator.training.portable.loading import Shard
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest


class PortableRank:
    """One rank's training loop.

    All ranks must make the same calls on their boosters in the same order: some are collective.
    """

    def __init__(self, job: Job, comm: Communicator, shard: Shard, pool: Executor) -> None:
        self._job, self._comm, self._shard = job, comm, shard
        self._recipe = recipe = job.inputs.recipe
        self._monitor = RoundMonitor(job, comm)
        self._evaluators = {
            name: Evaluator(rows, recipe.params, recipe.metrics, comm, pool, job.code)
            for name, rows in shard.rows.items()
        }
        guarded = recipe.guard != "off"
        self._gradients = Gradients(self._evaluators["train"], guarded=guarded)
        self._guard = Guard(job, comm, self._gradients, shard) if guarded else None
        self._base_score = fit_base_score(shard.rows["train"], recipe.params, comm.allreduce)
        self._start = boosters.start_margin(recipe.params, self._base_score)
        ours = {"base_score": self._base_score, "subsample": 1.0, "sampling_method": "uniform"}
        ours["max_cached_hist_node"] = boosters.cached_histograms(job.bins)
        self._params = boosters.engine_params(recipe.params | ours, comm.threads, job.inputs.device)
        self._rewind(model_file.load(job.resume.model) if job.resume else None)
        boosters.confirm_device(self._booster, job.inputs.device)
        # This also fills XGBoost's cache of margins, which boost() would restart at the intercept.
        round = self._monitor.round
        self._now = self._gradients.compute(round, self._margins("train", round))

    def _rewind(self, booster: Booster | None) -> None:
        """Go on from `booster`, without what lies past the recorded rounds."""
        if booster is None or not self._monitor.round:  # booster[:0] would be the whole model
            self._booster = with_no_trees(self._params, self._shard.matrices["train"])
        else:
            self._booster = self._configured(booster[: self._monitor.round])
        self._follow(self._booster)

    def _follow(self, booster: Booster) -> None:
        """Take each set's margins from `booster` from now on."""
        self._running = {}
        for name, matrix in self._shard.matrices.items():
            rows = self._shard.rows[name]
            offset = offsets(rows.base_margin, rows.exposure, self._start)
            self._running[name] = RunningMargins(booster, matrix, offset, self._job.inputs.device)

    def _configured(self, booster: Booster) -> Booster:
        booster.set_param({k: v for k, v in self._params.items() if k != "eval_metric"})
        return booster

    def _boost(self, booster: Booster, round: int, pairs: GradientPairs) -> None:
        reseed_column_sampler(booster, self._params)
        weigh_columns(self._shard.matrices["train"], self._recipe, round)
        booster.boost(self._shard.matrices["train"], round, grad=pairs.gradient, hess=pairs.hessian)

    def _margins(self, name: str, rounds: int) -> np.ndarray:
        if name not in self._shard.matrices:
            return np.empty((0, len(self._start)), np.float32)
        return self._running[name].after(rounds)

    def _metrics(self, name: str, rounds: int) -> dict[str, float | None]:
        evaluator = self._evaluators[name]
        return evaluator.metrics(evaluator.evaluate(self._margins(name, rounds)))

    def train(self) -> TrainingResult:
        monitor = self._monitor
        try:
            while not monitor.is_over:
                if monitor.synchronise():
                    self._checkpoint()
                self._take_round()
            monitor.synchronise()
            self._checkpoint()
        except Fault as fault:
            monitor.history.failure = fault.failure
        boosters.confirm_device(self._booster, self._job.inputs.device)
        keep = monitor.round and self._comm.rank == 0
        model = model_file.to_bytes(self._booster[: monitor.round]) if keep else None
        return TrainingResult(monitor.history, model, [self._shard.matrices["train"].num_row()])

    def _take_round(self) -> None:
        monitor, recipe, old = self._monitor, self._recipe, self._now
        round, eta = monitor.round, recipe.eta_at(monitor.round)
        if recipe.eta_schedule:
            self._booster.set_param({"eta": eta})
        pairs = self._gradients.quantise(old, self._comm.allreduce)
        first_objection = None
        for retakes in range(guard.MAX_RETAKES + 1):
            self._boost(self._booster, round, pairs)
            forest = Forest.of_round(self._booster, round)
            digest = monitor.digest(forest)
            new = self._gradients.compute(round + 1, self._margins("train", round + 1), old)
            if self._guard is None:
                break
            attempt = Attempt(round, eta, forest.rounds[0], pairs, old, new, digest)
            if (objection := self._guard.objection(attempt)) is None:
                break
            first_objection = first_objection or (attempt.trees, objection)
            self._rewind(self._booster)
            before = self._margins("train", self._booster.num_boosted_rounds())
            self._guard.check_margins(round, "the model before this round", before, old.margin)
            if recipe.guard == "stop" or retakes == guard.MAX_RETAKES:
                monitor.history.failure = blow_up(self._job, round, *first_objection, retakes)
                return
            self._booster.set_param({"eta": (eta := eta / 2)})
            monitor.synchronise()
        check_columns(forest.rounds[0], recipe, round, len(self._job.bins.edges))
        if first_objection:
            self._booster.set_param("eta", recipe.params["eta"])
            reason = first_objection[1]
            repair = Repair(round=round, eta=eta, retakes=retakes, reason=reason)
            monitor.history.repairs.append(repair)
            self._comm.send(Notice(f"Repaired round {round} with eta={eta:g}: {reason}."))
        self._now = new
        metrics = {"train": self._evaluators["train"].metrics(new.metric_sums)}
        metrics |= {name: self._metrics(name, round + 1) for name in list(self._evaluators)[1:]}
        monitor.record(forest, digest, metrics)

    def _checkpoint(self) -> None:
        if not self._monitor.round:
            return
        model = model_file.to_bytes(self._booster)
        if self._guard:
            probe, categories = self._shard.probe, self._job.bins.categories
            offset = offsets(probe.base_margin, probe.exposure, self._start)
            matrix = matrices.plain(probe.features, categories, 1, offset)
            saved = boosters.margins(model_file.load(model), matrix)
            trained = self._now.margin[self._shard.probed]
            self._guard.check_margins(self._monitor.round - 1, "the saved model", saved, trained)
        self._monitor.checkpoint(model)
