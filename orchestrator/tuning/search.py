"""Running a search: planning its trials, refitting the winner, and saving all of it."""

from contextlib import suppress
from dataclasses import dataclass, replace

from dask.system import CPU_COUNT

from orchestrator.cluster.placement import Placement
from orchestrator.engines.history import refuse_blind_stop
from orchestrator.errors import DivergedError, InputError, StoreError
from orchestrator.events import Progress, among_many
from orchestrator.records.base import digest_of
from orchestrator.records.calibration import check_objective
from orchestrator.records.custom import PREFIX
from orchestrator.records.folds import Folds
from orchestrator.records.lineage import Refit
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.manifest import RunRef
from orchestrator.records.objectives import METRIC_PARAMETERS
from orchestrator.records.parts import Part, PartOf
from orchestrator.records.recipe import is_pinned, resolve_metrics
from orchestrator.records.search import Search
from orchestrator.records.search_manifest import (
    FILE,
    SearchManifest,
    SearchProvenance,
    SearchResult,
)
from orchestrator.records.workflow import Pin, Workflow
from orchestrator.runs import saving
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.removal import note_saved
from orchestrator.store.folder import Folder
from orchestrator.training.pipeline import complete_run, ingest_and_plan
from orchestrator.training.planning import Plan
from orchestrator.training.recording import with_reference
from orchestrator.training.refit import plan_refit, refuse_refit
from orchestrator.training.request import Request
from orchestrator.training.session import Session, in_session
from orchestrator.training.stopping import blindness
from orchestrator.tuning.cross_validation import as_part
from orchestrator.tuning.fold_splits import plan_folds, splits_of
from orchestrator.tuning.study import OPTUNA_VERSION, Proposal, Study
from orchestrator.tuning.trials import STAGE, Attempt, Trainer


@dataclass(frozen=True)
class Searched:
    manifest: SearchManifest
    bundles: list[Bundle | None]
    """The runs, in the order of the manifest's. A trial that diverged has None."""

    @property
    def by_part(self) -> dict[Part, Bundle]:
        pairs = zip(self.manifest.result.runs, self.bundles, strict=True)
        return {part: bundle for part, bundle in pairs if bundle}

    @property
    def lead(self) -> Bundle:
        return self.by_part[self.manifest.result.lead]

    def folders_in(self, out: Location) -> list[str]:
        return [join(absolute(out), part.folder) for part in self.manifest.result.runs]

    def save(self, out: Location) -> None:
        saving.save_search(out, self.manifest, self.by_part)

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
        if saved:
            notify(saving.replacing(folder, f"search {saved.digest[:12]}", text))
        else:
            saving.announce_replacing(out, self.lead, notify)
        self.save(out)
        return self

    def _equal_in(self, folder: Folder, saved: SearchManifest) -> "Searched | None":
        new = self.manifest
        if saved.result != new.result or saving.adds_notes(new.provenance, saved.provenance):
            return None
        places = zip(self.folders_in(folder.location), self.bundles, strict=True)
        kept = [bundle and saving.equal_in(place, bundle) for place, bundle in places]
        named = [run and run.manifest.digest for run in kept] == saved.provenance.manifests
        if not (saved.is_sealed and named):
            return None
        searched = Searched(saved, kept)
        return (
            searched if saving.equal_in(folder.location, searched.lead) == searched.lead else None
        )


def search(request: Request) -> Searched:
    workflow = request.workflow
    if workflow.search is None:
        raise InputError("There is nothing to search over. Give the workflow a search.space.")
    settled = workflow.search.settled()
    folds = _folds_of(settled, workflow)
    if workflow.validation is None and folds is None:
        raise InputError(
            "A search needs validation data. Add validation: {fraction: 0.2}, or search.folds."
        )
    if settled.refit:
        refuse_refit(workflow)
    saving.check_out_for_search(request.out, settled)
    hidden = ("Training", "Scoring", "Comparing rows", *(["Choosing bins"] if folds else []))
    request = replace(
        request,
        placement=_with_local_workers(request, settled),
        listener=among_many(request.listener, *hidden),
    )
    searched = in_session(request, lambda session: _Searcher(session, settled, folds).run())
    if request.out is None:
        return searched
    kept = searched.keep_or_save(request.out, request.notify)
    note_saved(request.store, searched.bundles, kept.bundles, kept.folders_in(request.out))
    return kept


def _folds_of(search: Search, workflow: Workflow) -> Folds | None:
    if search.folds is None:
        return None
    asked = Folds(search.folds, search.forward, search.gap, search.by, None, search.stratified)
    folds = asked.settled(workflow)
    return replace(folds, seed=folds.seed or search.seed)


def _with_local_workers(request: Request, search: Search) -> Placement:
    """Ask for several local workers: parallel trials use the cores better than threads do."""
    placement = request.placement
    if not placement.asks_for_no_workers:
        return placement
    cores = max(CPU_COUNT // (placement.threads or 1), 1)
    return replace(placement, workers=min(cores, search.batch, search.trials or 1))


class _Searcher:
    def __init__(self, session: Session, search: Search, folds: Folds | None) -> None:
        self._session, self._cluster = session, session.cluster
        self._workflow, self._params = session.request.workflow, dict(session.request.params)
        self._search = search
        self._splits = splits_of(session, folds) if folds else None

    def run(self) -> Searched:
        request = self._session.request
        # The first value of each dimension stands in for what the workflow may leave to the search.
        some = {n: d[0] if isinstance(d, list) else d.low for n, d in self._search.space.items()}
        bases = self._plans({n: v for n, v in some.items() if n != "max_bin"})
        inputs = bases[0].job.inputs
        search = self._search = self._with_metric(bases[0])
        self._refuse_blind(bases)
        check_objective(inputs.recipe.params, self._workflow.calibration, self._workflow.threshold)
        id = digest_of([search.plain(), inputs.run_id])
        maximize = inputs.recipe.maximises(str(search.metric))
        rounds = None if "rounds" in search.space else inputs.recipe.rounds
        study = Study(search, maximize, rounds)
        trials, best = self._trials(study, id)
        for run in trials[best]:
            refuse_blind_stop(run.manifest.result)
        bundles: list[Bundle | None] = []
        for runs in trials:
            bundles += runs or [None]
        named = None
        if search.refit:
            refit = self._refit(id, best, trials)
            bundles.append(refit)
            named = RunRef.of(refit.manifest.result)
        else:
            old, plan = trials[best][-1], self._plans(study.trials[best].params)[-1]
            fold = search.folds and search.folds - 1
            part_of = PartOf(
                kind="search", id=id, trial=best, fold=fold, won=True, trials=len(trials)
            )
            lead = with_reference(self._session, plan, old, part_of=part_of)
            bundles = [lead if run and run.manifest == old.manifest else run for run in bundles]
        result = SearchResult(
            search=search,
            maximize=maximize,
            rounds=rounds,
            dataset=inputs.dataset.id,
            optuna=OPTUNA_VERSION,
            trials=study.trials,
            best=best,
            refit=named,
        )
        tables = ("data", "holdouts") if search.folds else ("data", "validation", "holdouts")
        sources = {key: getattr(bases[0].workflow, key) for key in tables}
        provenance = SearchProvenance(
            **request.invocation.stamp(request.store),
            workflow=request.workflow.model_copy(update=sources).with_paths(public),
            id=id,
            manifests=[bundle and bundle.manifest.digest for bundle in bundles],
        )
        return Searched(SearchManifest.seal(result, provenance), bundles)

    def _trials(self, study: Study, id: str) -> tuple[list[list[Bundle]], int]:
        """Return the runs of each trial, and the winner's number."""
        search, trainer = self._search, Trainer(self._session, self._search)
        trials: list[list[Bundle]] = []
        self._cluster.listener(Progress(STAGE, 0, search.trials or 0))
        try:
            while proposals := study.ask():
                batch = trainer.train([self._attempt(proposal, id) for proposal in proposals])
                study.tell(proposals, [[run.manifest.result for run in runs] for runs in batch])
                trials += batch
        finally:
            trainer.release_matrices()
        if study.best is not None:
            return trials, study.best
        if trainer.failures:
            first = min(trainer.failures)
            raise DivergedError(f"No trial can win. In trial {first[0]}: {trainer.failures[first]}")
        raise InputError(
            f"{search.metric} is undefined on the validation rows, so no trial can win."
        )

    def _refit(self, id: str, best: int, trials: list[list[Bundle]]) -> Bundle:
        winner = [run.manifest for run in trials[best]]
        source = Refit(kind="search", id=id, trial=best, runs=[run.result.run for run in winner])
        self._cluster.listener(Progress("Refitting", 0, 1))
        plan = plan_refit(self._session, winner, source)
        part_of = PartOf(kind="search", id=id, trials=len(trials))
        refit = complete_run(self._session, as_part(plan, part_of))
        self._cluster.listener(Progress("Refitting", 1, 1))
        return refit

    def _attempt(self, proposal: Proposal, id: str) -> Attempt:
        plans = []
        for at, plan in enumerate(self._plans(proposal.params)):
            fold = at if self._splits else None
            plans.append(
                as_part(plan, PartOf(kind="search", id=id, trial=proposal.number, fold=fold))
            )
        return Attempt(proposal, plans)

    def _refuse_blind(self, plans: list[Plan]) -> None:
        for fold, plan in enumerate(plans):
            problem = blindness(self._cluster, plan.job, "validation", str(self._search.metric))
            if problem:
                where = f"search, fold {fold}" if self._splits else "search"
                raise InputError(
                    f"{where}: {problem} Set another search.metric, or choose other rows."
                )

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
            (name,) = resolve_metrics([name], recipe.params, "search.metric")
            self._params["eval_metric"] = [name, *recipe.params["eval_metric"]]
        return self._search.model_copy(update={"metric": name})

    def _plans(self, chosen: dict[str, object]) -> list[Plan]:
        """Plan a trial's run, or each of its folds."""
        workflow = self._workflow
        params = self._params | chosen
        keys: dict[str, object] = {"params": params}
        keys |= dict.fromkeys({"rounds", "early_stopping"} & set(chosen))
        if self._search.refit and workflow.calibration:  # only the refit needs them
            keys |= {"calibration": None, "threshold": None}
        if is_pinned(workflow, params):
            pin = workflow.pinned or Pin()
            keys["pinned"] = fixed = Pin(ranks=pin.ranks or 1, threads=pin.threads or 1)
            if fixed != pin:
                self._cluster.notify(
                    f"Pinned trials take {fixed.ranks} rank(s) of {fixed.threads} thread(s), so "
                    "that the winner does not depend on the cluster. Set pinned to change that."
                )
        workflow = workflow.model_copy(update=keys)
        if self._splits:
            plans = plan_folds(self._session, workflow, params, self._splits)
        else:
            plans = [ingest_and_plan(self._session, workflow, params)]
        # The search's space tells which settings other trials use. It is no part of these runs.
        return [replace(p, workflow=p.workflow.model_copy(update={"search": None})) for p in plans]
