"""One rank's rounds: XGBoost grows the trees, from our bins and our exact gradients.

The loop is the same on either device. Where the shard is on a GPU, so are all margins and pairs.
"""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from xgboost import Booster

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.cluster.collective.worker_group import WorkerGroup
from orchestrator.compat.allocators import release_freed_memory
from orchestrator.compat.model_document import from_ubjson, to_ubjson
from orchestrator.compat.xgboost_booster import renew_updater, reseed_column_sampler
from orchestrator.compat.xgboost_threads import XGBoostThreads
from orchestrator.engines.divergence import Fault, blow_up
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.engines.matrix_inputs import check_columns, gpu_of, weigh_columns
from orchestrator.engines.monitor import RoundMonitor
from orchestrator.engines.portable import guard
from orchestrator.engines.portable.gpu_gradients import gpu_gradients
from orchestrator.engines.portable.gradients import (
    GradientPairs,
    Gradients,
    RawGradients,
    evaluator_for,
)
from orchestrator.engines.portable.guard import Attempt, Guard
from orchestrator.engines.portable.kernel_check import check_kernels
from orchestrator.engines.portable.loading import Shard, loaded
from orchestrator.engines.portable.twins import Twins
from orchestrator.engines.start import offsets_of, start_of
from orchestrator.exact.arrays import I64
from orchestrator.model import boosters, model_file
from orchestrator.model.boosters import RunningMargins
from orchestrator.model.forest import Forest, Tree
from orchestrator.model.routing import RoutedMargins, with_leaves
from orchestrator.objectives.evaluator import Evaluator, MetricSums
from orchestrator.objectives.gpu_evaluator import GpuEvaluator
from orchestrator.objectives.registry import fit_base_score
from orchestrator.records.manifest import Repair

T = TypeVar("T")

AHEAD_SECONDS = 0.05
"""For how long a single rank grows rounds before it reads their trees."""
_THREADED_CELLS = 2**13
"""With fewer values than this on a rank, a second thread costs more than it saves."""
_THREADED_ROWS = 2**15
"""So it does in routing fewer rows than this."""


def train_portable(worker_group: WorkerGroup, job: Job) -> TrainingResult:
    results = worker_group.run(_train_rank, job)
    return replace(results[0], rows=[result.rows[0] for result in results])


def _train_rank(job: Job, comm: Communicator) -> TrainingResult:
    if job.sets["train"].present < _THREADED_CELLS * comm.size:
        comm = replace(comm, threads=1)
    return on_rank(job, comm, lambda *held: PortableRank(job, comm, *held).train())


def on_rank(job: Job, comm: Communicator, work: Callable[[Shard, Executor], T]) -> T:
    """Load a rank's rows, join the other ranks, and do `work` with the rows and the threads."""
    gpu = gpu_of(job)
    threads = XGBoostThreads if job.code is None else ThreadPoolExecutor  # it may call XGBoost
    with loaded(job, comm) as shard, comm.connected(), threads(comm.threads) as pool:
        if gpu:
            gpu.release()
        result = work(shard, pool)
    del shard
    release_freed_memory()  # sending the model takes several copies of it
    if gpu:
        gpu.release()
    return result


def _saved(booster: Booster, start: int, stop: int) -> bytes:
    """Return a range of rounds as a file.

    A booster holds on to what it saves, so a copy does, which is gone before the bytes are made.
    """
    return bytes(model_file.sliced(booster, start, stop).save_raw("ubj"))


def _read(twins: Twins | None, booster: Booster, start: int, stop: int) -> Forest:
    """Return a range of the booster's rounds, as they will be saved."""
    document = from_ubjson(_saved(booster, start, stop))
    return Forest.from_document(twins.on_features(document) if twins else document)


class _Grown(NamedTuple):
    """A round whose trees XGBoost has grown, with the gradients before and after them."""

    pairs: GradientPairs
    old: RawGradients
    new: RawGradients
    forest: Forest | None
    """The trees, if the new margins came from reading them."""


class PortableRank:
    """One rank's training loop.

    All ranks must make the same calls on their boosters in the same order: some are collective.
    """

    def __init__(self, job: Job, comm: Communicator, shard: Shard, pool: Executor) -> None:
        self._job, self._comm, self._shard, self._pool = job, comm, shard, pool
        self._recipe = recipe = job.inputs.recipe
        self._monitor = RoundMonitor(job, comm)
        self._gpu = gpu = gpu_of(job)
        guarded = recipe.guard != "off"
        hosts = {name: evaluator_for(job, rows, comm, pool) for name, rows in shard.rows.items()}
        self._evaluators: Mapping[str, Evaluator | GpuEvaluator]
        if gpu:
            self._evaluators = on_gpu = {name: GpuEvaluator(gpu, hosts[name]) for name in hosts}
            self._gradients = gpu_gradients(on_gpu["train"], guarded=guarded)
        else:
            self._evaluators, self._gradients = hosts, Gradients(hosts["train"], guarded=guarded)
        self._guard = Guard(job, comm, self._gradients, shard) if guarded else None
        self._base_score = fit_base_score(shard.rows["train"], recipe.params, comm.allreduce)
        self._start = start_of(job.inputs, self._base_score)
        ours = {"base_score": self._base_score, "subsample": 1.0, "sampling_method": "uniform"}
        twins, params = shard.twins, recipe.params | ours
        resumed = job.resume.model if job.resume else None
        if twins:
            params = twins.params(params)
            resumed = resumed and to_ubjson(twins.on_columns(from_ubjson(resumed)))
        bins = twins.bins if twins else job.bins
        params["max_cached_hist_node"] = boosters.cached_histograms(bins, params)
        self._params = boosters.engine_params(params, comm.threads, job.inputs.device)
        self._rewind(model_file.load(resumed) if resumed else None)
        boosters.confirm_device(self._booster, job.inputs.device)
        # This also fills XGBoost's cache of margins, which boost() would restart at the intercept.
        round = self._monitor.round
        self._now = self._gradients.compute(round, self._margins("train", round))

    def _rewind(self, booster: Booster | None) -> None:
        """Go on from `booster`, without what lies past the recorded rounds."""
        matrix = self._shard.matrices["train"]
        if booster is None or not self._monitor.round:  # booster[:0] would be the whole model
            self._booster = boosters.to_grow(self._params, self._start, matrix)
        else:
            self._booster = self._configured(booster[: self._monitor.round])
            if self._gpu and self._guard:  # no round fills XGBoost's own margins, which are checked
                boosters.margins(self._booster, matrix)
        self._follow(self._booster)

    def _follow(self, booster: Booster) -> None:
        """Take each set's margins from `booster` from now on."""
        shard, device = self._shard, self._job.inputs.device
        self._running, self._routed = {}, {}
        read = partial(_read, shard.twins, booster)  # a method would make a cycle, and hold memory
        for name, rows in shard.rows.items():
            offset = offsets_of(self._job.inputs, rows, self._start, device)
            first = partial(boosters.first_margins, len(rows), self._start, offset)
            if self._gpu:
                start = self._gpu.to_device(first())
                self._routed[name] = RoutedMargins(shard.on_gpu[name].with_leaves, start, read)
            elif name in shard.matrices:
                self._running[name] = RunningMargins(booster, shard.matrices[name], offset, device)
            elif name in shard.routed:
                threaded = self._comm.threads > 1 and len(rows) >= _THREADED_ROWS
                add = partial(with_leaves, shard.routed[name], self._pool.map if threaded else map)
                self._routed[name] = RoutedMargins(add, first(), read)

    def _read(self, start: int, stop: int) -> Forest:
        return _read(self._shard.twins, self._booster, start, stop)

    def _configured(self, booster: Booster) -> Booster:
        return boosters.to_grow_on(booster, self._params, self._start)

    def _boost(self, booster: Booster, round: int, pairs: GradientPairs) -> None:
        reseed_column_sampler(booster, self._params)
        if self._shard.twins is None:  # with twins, no columns are drawn
            weigh_columns(self._shard.matrices["train"], self._recipe, round)
        gradient, hessian = pairs.gradient, pairs.hessian
        if self._gpu:
            gradient, hessian = map(self._gpu.for_xgboost, (gradient, hessian))
        booster.boost(self._shard.matrices["train"], round, grad=gradient, hess=hessian)

    def _margins(self, name: str, rounds: int, last: list[Tree] | None = None) -> Any:
        if name in self._routed:
            return self._routed[name].after(rounds, last)
        if name not in self._shard.matrices:
            return np.empty((0, len(self._start)), np.float32)
        return self._running[name].after(rounds)

    def _metrics(self, name: str, rounds: int) -> dict[str, float | None]:
        evaluator = self._evaluators[name]
        return evaluator.metrics(evaluator.evaluate(self._margins(name, rounds)))

    def _check_kernels(self) -> None:
        if self._gpu:
            check_kernels(self._gpu, self._job, self._shard.rows, self._start, self._comm)

    def train(self) -> TrainingResult:
        monitor = self._monitor
        model = None
        try:
            self._check_kernels()
            self._exponents = self._comm.allreduce(self._now.exponents)
            self._checkpoint_due = monitor.synchronise()
            while not monitor.is_over:
                if self._checkpoint_due and monitor.round:
                    self._checkpoint_between_rounds()
                self._take_rounds()
                monitor.report()
            if not self._gpu:  # this drops XGBoost's buffers
                self._rewind(self._booster)
                release_freed_memory()
            if monitor.round:
                model = self._checkpoint()
        except Fault as fault:
            monitor.history.failure = fault.failure
            monitor.report()
        boosters.confirm_device(self._booster, self._job.inputs.device)
        rows = [self._shard.matrices["train"].num_row()]
        return TrainingResult(monitor.history, model if self._comm.rank == 0 else None, rows)

    def _take_rounds(self) -> None:
        """Grow the next round, or several quick ones, and then judge and record each in turn.

        Reading trees out of XGBoost costs more for each call than for each tree. Whatever was grown
        past a repair or a stop is dropped, so the number grown at a time changes no result.
        """
        first = self._monitor.round
        grown = self._grow_ahead()
        forest = grown[0].forest or self._read(first, first + len(grown))
        for step, trees in zip(grown, forest.rounds, strict=True):
            if not self._settle(step, replace(forest, rounds=[trees])) or self._monitor.is_over:
                return

    def _grow_ahead(self) -> list[_Grown]:
        recipe, old, exponents = self._recipe, self._now, self._exponents
        # Several ranks compare each round anyway, and a user's code must see no needless round.
        # A GPU needs each round's trees for its margins.
        alone = self._comm.size == 1 and self._job.code is None and not self._gpu
        until = time.monotonic() + (AHEAD_SECONDS if alone else 0)
        grown = []
        for round in range(self._monitor.round, recipe.rounds):
            if recipe.eta_schedule:
                self._booster.set_param({"eta": recipe.eta_at(round)})
            grown.append(self._grow(round, self._gradients.snap(old, exponents), old))
            new = grown[-1].new
            doubtful = guard.may_have_risen(old.deviance, new.previous_sample_deviance)
            if doubtful or time.monotonic() >= until:
                break
            old, exponents = new, new.exponents
        return grown

    def _grow(self, round: int, pairs: GradientPairs, old: RawGradients) -> _Grown:
        self._boost(self._booster, round, pairs)
        forest = self._read(round, round + 1) if self._gpu else None
        margin = self._margins("train", round + 1, forest.rounds[0] if forest else None)
        return _Grown(pairs, old, self._gradients.compute(round + 1, margin, old), forest)

    def _settle(self, grown: _Grown, forest: Forest) -> bool:
        """Judge the next round, repair it if need be, and record it. Return whether it stood."""
        monitor, recipe = self._monitor, self._recipe
        pairs, old = grown.pairs, grown.old
        round = monitor.round
        eta = recipe.eta_at(round)
        first_objection = None
        for retakes in range(guard.MAX_RETAKES + 1):
            attempt = Attempt(forest.rounds[0], pairs, old, grown.new, round, eta)
            digest = monitor.digest(forest)
            sums = {"train": grown.new.metric_sums}
            for name, evaluator in list(self._evaluators.items())[1:]:
                sums[name] = evaluator.evaluate(self._margins(name, round + 1, attempt.trees))
            evidence, tallies = self._exchange(attempt, digest, sums)
            objection = self._guard.objection(attempt, evidence) if self._guard else None
            if self._guard is None or objection is None:
                break
            first_objection = first_objection or (attempt.trees, objection)
            self._rewind(self._booster)
            before = self._margins("train", self._booster.num_boosted_rounds())
            self._guard.check_rewind(round, before, old.margin)
            if recipe.guard == "stop" or retakes == guard.MAX_RETAKES:
                monitor.history.failure = blow_up(self._job, round, *first_objection, retakes)
                return False
            eta /= 2
            self._booster.set_param({"eta": eta})
            grown = self._grow(round, pairs, old)
            forest = grown.forest or self._read(round, round + 1)
        check_columns(forest.rounds[0], recipe, round, len(self._job.bins.edges))
        if first_objection:
            self._booster.set_param("eta", recipe.params["eta"])
            reason = first_objection[1]
            monitor.record_repair(Repair(round=round, eta=eta, retakes=retakes, reason=reason))
        self._now = grown.new
        metrics = {
            name: self._evaluators[name].metrics(local, tally)
            for (name, local), tally in zip(sums.items(), tallies, strict=True)
        }
        monitor.record(forest, digest, metrics)
        return first_objection is None

    def _exchange(
        self, attempt: Attempt, digest: str, sums: dict[str, MetricSums]
    ) -> tuple[I64, list[I64]]:
        """Make the round's one allreduce. Return the guard's evidence, and each set's tallies."""
        evidence = self._guard.evidence(attempt, digest) if self._guard else np.empty(0, np.int64)
        parts = [self._monitor.votes(), attempt.new.exponents, evidence]
        parts += [local.tallies for local in sums.values()]
        votes, self._exponents, evidence, *tallies = self._comm.allreduce_together(parts)
        self._checkpoint_due = self._monitor.heed(votes)
        return evidence, tallies

    def _checkpoint_between_rounds(self) -> None:
        """Saving takes four times the model's size, so XGBoost's buffers make room first."""
        if not self._gpu:
            renew_updater(self._booster, self._params)
            release_freed_memory()
        self._checkpoint()

    def _checkpoint(self) -> bytes:
        """Check the model as it will be saved, put it in a checkpoint, and return it."""
        model = _saved(self._booster, 0, self._monitor.round)
        if self._shard.twins:
            model = to_ubjson(self._shard.twins.on_features(from_ubjson(model)))
        if self._guard:
            offset = offsets_of(self._job.inputs, self._shard.probe, self._start, "cpu")
            saved, round = model_file.load(model), self._monitor.round - 1
            self._guard.check_saved(round, saved, offset, self._now.margin, self._booster)
        else:  # XGBoost may report a broken allreduce only at the next one, so there must be one
            self._comm.allreduce(np.zeros(1, np.int64))
        release_freed_memory()
        self._monitor.checkpoint(model)
        return model
