"""Running a search: its trials as ordinary runs, side by side where they fit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from secrets import token_hex

from dask.system import CPU_COUNT

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.parallel_runs import run_in_parallel
from orchestrator.cluster.placement import Placement
from orchestrator.engines.history import refuse_blind_stop
from orchestrator.engines.memory import estimate, rooms
from orchestrator.engines.portable import loading
from orchestrator.errors import ClusterError, DivergedError, EngineFault, InputError, StoreError
from orchestrator.events import Progress, among_many
from orchestrator.records.base import digest_of
from orchestrator.records.custom import PREFIX
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.objectives import METRIC_PARAMETERS
from orchestrator.records.recipe import is_pinned, resolve_metrics
from orchestrator.records.search import Search
from orchestrator.records.search_manifest import (
    FILE,
    SearchManifest,
    SearchProvenance,
    SearchResult,
)
from orchestrator.records.workflow import Pin
from orchestrator.runs import saving
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.removal import note_saved
from orchestrator.runs.replacing import replace_files
from orchestrator.store.folder import Folder
from orchestrator.training.pipeline import complete_run, ingest_and_plan
from orchestrator.training.planning import Plan
from orchestrator.training.request import Request
from orchestrator.training.session import Session, in_session
from orchestrator.training.stopping import blindness
from orchestrator.tuning.study import OPTUNA_VERSION, Proposal, Study

STAGE = "Trials"


@dataclass(frozen=True)
class Searched:
    manifest: SearchManifest
    bundles: list[Bundle | None]

    def folders_in(self, out: Location) -> list[str]:
        return [join(absolute(out), f"trials/{number}") for number in range(len(self.bundles))]

    def save(self, out: Location) -> None:
        text = self.manifest.to_json()
        replace_files(out, saving.search_in_folder(self.manifest, text, self.bundles))

    def keep_or_save(self, out: Location, notify: saving.Notify) -> "Searched":
        """Save the search, unless `out` holds an equal one. Return the one that is then there."""
        folder = Folder(absolute(out))
        saved = None
        with suppress(InputError, StoreError):
            text = folder.read(FILE) or b""
            saved = SearchManifest.from_json(text, FILE)
        kept = self._equal_in(folder, saved) if saved else None
        if kept:
            notify(saving.left_alone(out, "search"))
            return kept
        winner = self.bundles[self.manifest.result.best]
        if saved:
            notify(saving.replacing(folder, f"search {saved.digest[:12]}", text))
        elif winner:
            saving.announce_replacing(out, winner, notify)
        self.save(out)
        return self

    def _equal_in(self, folder: Folder, saved: SearchManifest) -> "Searched | None":
        new = self.manifest
        if saved.result != new.result or saving.adds_notes(new.provenance, saved.provenance):
            return None
        kept = [
            bundle and saving.equal_in(join(folder.location, f"trials/{number}"), bundle)
            for number, bundle in enumerate(self.bundles)
        ]
        named = [run and run.manifest.digest for run in kept] == saved.provenance.manifests
        winner = kept[new.result.best]
        beside = winner and saving.equal_in(folder.location, winner)
        if not (saved.is_sealed and named and beside and beside == winner):
            return None
        return Searched(saved, kept)


def search(request: Request) -> Searched:
    workflow = request.workflow
    if workflow.search is None:
        raise InputError("There is nothing to search over. Give the workflow a search.space.")
    if workflow.validation is None:
        raise InputError("A search needs validation data. Add validation: {fraction: 0.2}.")
    settled = workflow.search.settled()
    saving.check_out_for_search(request.out, settled.trials or 0)
    request = replace(
        request,
        placement=_with_local_workers(request, settled),
        listener=among_many(request.listener, "Training", "Scoring", "Comparing rows"),
    )
    searched = in_session(request, lambda session: _Trials(session, settled).run())
    if request.out is None:
        return searched
    kept = searched.keep_or_save(request.out, request.notify)
    note_saved(request.store, searched.bundles, kept.bundles, kept.folders_in(request.out))
    return kept


def _with_local_workers(request: Request, search: Search) -> Placement:
    """Ask for several local workers: parallel trials use the cores better than threads do."""
    placement = request.placement
    if not placement.asks_for_no_workers:
        return placement
    cores = max(CPU_COUNT // (placement.threads or 1), 1)
    return replace(placement, workers=min(cores, search.batch, search.trials or 1))


class _Trials:
    def __init__(self, session: Session, search: Search) -> None:
        self._session, self._cluster = session, session.cluster
        self._workflow, self._params = session.request.workflow, dict(session.request.params)
        self._search = search
        self._matrix_cache_key = token_hex(16)
        self._done = count(1)
        self._first_failure: DivergedError | None = None

    def run(self) -> Searched:
        request, cluster = self._session.request, self._cluster
        # The first value of each dimension stands in for what the workflow may leave to the search.
        some = {n: d[0] if isinstance(d, list) else d.low for n, d in self._search.space.items()}
        base = self._plan({n: v for n, v in some.items() if n != "max_bin"})
        search = self._search = self._with_metric(base)
        problem = blindness(cluster, base.job, "validation", str(search.metric))
        if problem:
            raise InputError(f"search: {problem} Set another search.metric, or choose other rows.")
        maximize = base.job.inputs.recipe.maximises(str(search.metric))
        rounds = None if "rounds" in search.space else base.job.inputs.recipe.rounds
        study = Study(search, maximize, rounds)
        bundles: list[Bundle | None] = []
        cluster.listener(Progress(STAGE, 0, search.trials or 0))
        try:
            while proposals := study.ask():
                batch = self._batch(proposals)
                bundles += batch
                study.tell(proposals, [run.manifest.result if run else None for run in batch])
        finally:
            with suppress(ClusterError):
                cluster.ask(
                    [worker.address for worker in cluster.workers(0)], loading.release_shards
                )
        if study.best is None:
            raise self._first_failure or InputError(
                f"{search.metric} is undefined on the validation rows, so no trial can win."
            )
        winner = bundles[study.best]
        assert winner is not None
        refuse_blind_stop(winner.manifest.result)
        result = SearchResult(
            search=search,
            maximize=maximize,
            rounds=rounds,
            dataset=base.job.inputs.dataset.id,
            optuna=OPTUNA_VERSION,
            trials=study.trials,
            best=study.best,
        )
        sources = {key: getattr(base.workflow, key) for key in ("data", "validation", "holdouts")}
        workflow = request.workflow.model_copy(update=sources)
        provenance = SearchProvenance(
            **request.invocation.stamp(request.store),
            workflow=workflow.with_paths(public),
            manifests=[bundle and bundle.manifest.digest for bundle in bundles],
        )
        return Searched(SearchManifest.seal(result, provenance), bundles)

    def _with_metric(self, base: Plan) -> Search:
        """Settle the metric. A new one is listed first, so that early stopping is unchanged."""
        recipe = base.job.inputs.recipe
        name = self._search.metric or recipe.metrics[-1]
        asked = self._params.get("eval_metric") or [recipe.objective.metric]
        spelled = self._search.metric or (name if name.startswith(PREFIX) else asked[-1])
        if METRIC_PARAMETERS.get(spelled) in self._search.space:
            raise InputError(
                f"search.space: {METRIC_PARAMETERS[spelled]} also defines the metric {spelled}, "
                "so the trials could not be compared. Set search.metric to another, such as mae."
            )
        if "tweedie_variance_power" in self._search.space:  # a metric's name would follow it
            self._params["eval_metric"] = recipe.params["eval_metric"]
        if name not in recipe.metrics:
            try:
                (name,) = resolve_metrics([name], recipe.params)
            except InputError as error:
                message = str(error).replace("params.eval_metric", "search.metric")
                raise InputError(message) from None
            self._params["eval_metric"] = [name, *recipe.params["eval_metric"]]
        return self._search.model_copy(update={"metric": name})

    def _plan(self, chosen: dict[str, object]) -> Plan:
        workflow = self._workflow
        params = self._params | chosen
        keys: dict[str, object] = {"params": params}
        keys |= dict.fromkeys({"rounds", "early_stopping"} & set(chosen))
        if is_pinned(workflow, params):
            pin = workflow.pinned or Pin()
            keys["pinned"] = fixed = Pin(ranks=pin.ranks or 1, threads=pin.threads or 1)
            if fixed != pin:
                self._cluster.notify(
                    f"Pinned trials take {fixed.ranks} rank(s) of {fixed.threads} thread(s), so "
                    "that the winner does not depend on the cluster. Set pinned to change that."
                )
        # The search's space tells which settings other trials use. It is no part of this run.
        plan = ingest_and_plan(self._session, workflow.model_copy(update=keys), params)
        return replace(plan, workflow=plan.workflow.model_copy(update={"search": None}))

    def _batch(self, proposals: Sequence[Proposal]) -> list[Bundle | None]:
        cluster = self._cluster
        tasks = [(proposal, self._plan(proposal.params)) for proposal in proposals]
        firsts: dict[str, tuple[Proposal, Plan]] = {}
        for task in tasks:  # trials with the same parameters are trained once
            if firsts.setdefault(digest_of(task[0].params), task) is not task:
                self._count(cluster)
        distinct = list(firsts.values())
        plans = [plan for _, plan in distinct]
        at_once = cluster.retrying(lambda: self._parallel_trials(plans))
        if at_once:
            bundles = run_in_parallel(cluster, at_once, self._trial, distinct)
        else:
            bundles = [self._trial(cluster, task) for task in distinct]
        by_params = dict(zip(firsts, bundles, strict=True))
        return [by_params[digest_of(proposal.params)] for proposal in proposals]

    def _parallel_trials(self, batch: list[Plan]) -> int:
        """Return how many trials can run at once, or 0 if one needs more than one worker."""
        cluster, workers = self._cluster, self._cluster.workers_or_survivors()
        room = min(rooms(cluster, workers))
        for job in (plan.job for plan in batch):
            if job.inputs.pinned and job.inputs.pinned.ranks > 1:
                return 0
            if estimate(job).on(1) > room and workers[1:]:
                cluster.notify("A trial does not fit on one worker, so each uses all of them.")
                return 0
        if len(batch) == self._search.batch < len(workers):
            cluster.notify(f"Only {len(batch)} workers are used. search.batch sets how many.")
        return min(len(workers), len(batch))

    def _trial(self, cluster: Cluster, task: tuple[Proposal, Plan]) -> Bundle | None:
        proposal, plan = task
        job = replace(
            plan.job, threshold=proposal.threshold, matrix_cache_key=self._matrix_cache_key
        )
        bundle = None
        try:
            bundle = complete_run(replace(self._session, cluster=cluster), replace(plan, job=job))
        except EngineFault:
            raise
        except DivergedError as error:
            cluster.notify(f"Trial {proposal.number} is left out. {error}")
            self._first_failure = self._first_failure or DivergedError(
                f"No trial can win. In trial {proposal.number}: {error}"
            )
        self._count(cluster)
        return bundle

    def _count(self, cluster: Cluster) -> None:
        cluster.listener(Progress(STAGE, next(self._done), self._search.trials or 0))
