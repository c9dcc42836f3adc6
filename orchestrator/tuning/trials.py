"""Training a batch of trials, side by side where they fit. Each fold of each is an ordinary run."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import count
from secrets import token_hex

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.parallel_runs import Sharing, run_in_parallel
from orchestrator.engines.memory import estimate, rooms
from orchestrator.engines.portable import loading
from orchestrator.errors import ClusterError, DivergedError, EngineFault
from orchestrator.events import Progress
from orchestrator.records.base import digest_of
from orchestrator.records.search import Search
from orchestrator.runs.bundle import Bundle
from orchestrator.training.pipeline import complete_run
from orchestrator.training.planning import Plan
from orchestrator.training.session import Session
from orchestrator.tuning.study import Proposal
from orchestrator.tuning.waves import fit_on_one, gpu_sharing

STAGE = "Trials"
_KEPT_ROOM = 0.5
"""The part of a worker's spare memory that may go to the matrices of other folds."""


class Attempt:
    """A trial with the plans of its runs: one, or one for each fold."""

    def __init__(self, proposal: Proposal, plans: list[Plan]) -> None:
        self.proposal, self.plans = proposal, plans
        self.runs = [Future[Bundle | None]() for _ in plans]
        """None stands for a run that diverged or was not needed."""

    def needs(self, fold: int) -> bool:
        """Wait for the folds that decide whether the trial goes on to this one."""
        threshold = self.proposal.threshold
        if threshold is None:
            return True
        rung = max((rung for rung in threshold.limits if rung <= fold), default=0)
        earlier = [run.result() for run in self.runs[:rung]]
        results = [bundle.manifest.result for bundle in earlier if bundle]
        return len(results) == rung and not self.proposal.pruned_at(results, by_folds=True)

    def bundles(self) -> list[Bundle]:
        """Return the runs that the trial needed, or none if one of them diverged."""
        needed = [run.result() for fold, run in enumerate(self.runs) if self.needs(fold)]
        return [] if None in needed else list(filter(None, needed))


class Trainer:
    def __init__(self, session: Session, search: Search) -> None:
        self._session, self._cluster, self._search = session, session.cluster, search
        self._matrix_cache_key = token_hex(16)
        self._slots = 1
        """For how many folds a worker keeps the matrices."""
        self._sharing: Sharing | None = None
        self._done = count(1)
        self.failures: dict[tuple[int, int], DivergedError] = {}
        """By trial and fold, why a run diverged."""

    def train(self, batch: Sequence[Attempt]) -> list[list[Bundle]]:
        """Return each trial's runs. Trials with the same parameters are trained once."""
        cluster = self._cluster
        firsts: dict[str, Attempt] = {}
        for attempt in batch:
            if firsts.setdefault(digest_of(attempt.proposal.params), attempt) is not attempt:
                self._count(cluster)
        # In this order a task waits only for tasks that have begun, and seldom for those.
        tasks = [(each, fold) for fold in range(len(batch[0].plans)) for each in firsts.values()]
        plans = [attempt.plans[fold] for attempt, fold in tasks]
        lanes, slots, sharing = cluster.retrying(lambda: self._lanes(plans))
        if slots < self._slots or sharing != self._sharing:
            self.release_matrices()
        self._slots, self._sharing = slots, sharing
        if lanes:
            run_in_parallel(cluster, lanes, self._take, tasks, sharing)
        else:
            for task in tasks:
                self._take(cluster, task)
        return [firsts[digest_of(attempt.proposal.params)].bundles() for attempt in batch]

    def release_matrices(self) -> None:
        with suppress(ClusterError):
            addresses = [worker.address for worker in self._cluster.workers(0)]
            self._cluster.ask(addresses, loading.release_shards)

    def _lanes(self, plans: list[Plan]) -> tuple[int, int, Sharing | None]:
        """Return how many workers train, how many folds each keeps loaded, and how a GPU is shared.

        The first is 0 if a run needs more than one worker.
        """
        cluster, workers = self._cluster, self._cluster.workers_or_survivors()
        room, slots = min(rooms(cluster, workers)), self._search.folds or 1
        jobs = [plan.job for plan in plans]
        if any(job.inputs.pinned and job.inputs.pinned.ranks > 1 for job in jobs):
            return 0, 1, None
        if workers[1:] and not fit_on_one(cluster, workers, jobs):
            cluster.notify("A trial does not fit on one worker, so each uses all of them.")
            return 0, 1, None
        for job in jobs:
            need = estimate(job, full_trees=True)
            spare = max(room - need.on(1), 0) if job.inputs.device == "cpu" else 0
            slots = min(slots, 1 + int(spare * _KEPT_ROOM / need.shared))
        if len(plans) == self._search.batch < len(workers):
            cluster.notify(f"Only {len(plans)} workers are used. search.batch sets how many.")
        return min(len(workers), len(plans)), slots, gpu_sharing(cluster, workers, jobs)

    def _take(self, cluster: Cluster, task: tuple[Attempt, int]) -> None:
        attempt, fold = task
        bundle = None
        try:
            if attempt.needs(fold):
                bundle = self._run(cluster, attempt, fold)
        finally:
            attempt.runs[fold].set_result(bundle)
        if fold == len(attempt.plans) - 1:
            self._count(cluster)

    def _run(self, cluster: Cluster, attempt: Attempt, fold: int) -> Bundle | None:
        proposal, plan = attempt.proposal, attempt.plans[fold]
        job = replace(
            plan.job,
            threshold=None if self._search.folds else proposal.threshold,
            matrix_cache_key=self._matrix_cache_key,
            matrix_slot=min(fold, self._slots - 1),  # the first folds are needed most often
        )
        try:
            return complete_run(replace(self._session, cluster=cluster), replace(plan, job=job))
        except EngineFault:
            raise
        except DivergedError as error:
            cluster.notify(f"Trial {proposal.number} is left out. {error}")
            self.failures[proposal.number, fold] = error
        return None

    def _count(self, cluster: Cluster) -> None:
        cluster.listener(Progress(STAGE, next(self._done), self._search.trials or 0))
