"""Cross-validation: each fold is an ordinary run, with a split and bins of its own."""

from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import count, takewhile

import pyarrow as pa
from pyarrow.parquet import read_table, write_table

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.parallel_runs import run_in_parallel
from orchestrator.engines.history import refuse_blind_stop
from orchestrator.errors import DivergedError
from orchestrator.events import Progress, among_many
from orchestrator.records.cv_manifest import CV_FILE, CvManifest, cv_id
from orchestrator.records.folds import Folds
from orchestrator.records.locations import Location, absolute, join
from orchestrator.records.manifest import Manifest
from orchestrator.records.parts import Part, PartOf
from orchestrator.runs import saving
from orchestrator.runs.bundle import MANIFEST, Bundle
from orchestrator.runs.output_folder import (
    FOLD_MODELS,
    PREDICTIONS,
    check_ours,
    inside,
    is_unfinished,
    parsed,
    read_record,
    run_files,
)
from orchestrator.runs.removal import note_saved
from orchestrator.runs.replacing import replace_files
from orchestrator.runs.saving import refuse_inputs
from orchestrator.store.folder import Folder
from orchestrator.training.pipeline import complete_run
from orchestrator.training.planning import Plan
from orchestrator.training.request import Request
from orchestrator.training.session import Session, in_session
from orchestrator.tuning import out_of_fold
from orchestrator.tuning.fold_splits import plan_folds, splits_of
from orchestrator.tuning.waves import waves_for


@dataclass(frozen=True)
class Folded:
    bundles: list[Bundle]
    predictions: pa.Table | None
    """The out-of-fold predictions. Their `row` counts the source's rows before the filter."""

    @property
    def manifest(self) -> CvManifest:
        return CvManifest.of([bundle.manifest for bundle in self.bundles])

    def folders_in(self, out: Location) -> list[str]:
        return [join(absolute(out), Part(fold=fold).folder) for fold in range(len(self.bundles))]

    def save(self, out: Location) -> None:
        """Save the folds in place of any earlier ones in `out`, of which there may be more."""
        files = {PREDICTIONS: self._table_file(), CV_FILE: self.manifest.to_json()}
        for fold, bundle in enumerate(self.bundles):
            files |= inside(Part(fold=fold).folder, bundle.in_folder())
        replace_files(out, files, lambda: run_files(*_extra_folds(out, len(self.bundles))))

    def keep_or_save(self, out: Location, notify: saving.Notify) -> "Folded":
        """Save the folds that `out` holds no equal of. Return the folds that are then there."""
        folder, places = Folder(absolute(out)), self.folders_in(out)
        kept = list(map(saving.equal_in, places, self.bundles))
        new = [fold for fold, equal in enumerate(kept) if equal is None]
        extra = _extra_folds(out, len(kept))
        for fold in new:
            saving.announce_replacing(places[fold], self.bundles[fold], notify)
        if extra:
            notify(f"Removing {len(extra)} fold(s) of an earlier cross-validation from {folder}.")
        folded = replace(self, bundles=[kept[fold] or b for fold, b in enumerate(self.bundles)])
        is_whole = folder.read(CV_FILE) == folded.manifest.to_json() and not is_unfinished(folder)
        if new or extra or not is_whole or self._lacks_predictions(folder):
            folded.save(out)
        else:
            notify(saving.left_alone(out, "cross-validation"))
        return folded

    def _lacks_predictions(self, folder: Folder) -> bool:
        """Return whether the file is missing, or differs, as it does if the source is reordered."""
        if self.predictions is None:
            return False
        with suppress(pa.ArrowException, OSError):
            saved = read_table(pa.BufferReader(folder.read(PREDICTIONS) or b""))
            return not saved.equals(self.predictions)
        return True

    def _table_file(self) -> bytes | None:
        if self.predictions is None:
            return None
        digests = ",".join(bundle.manifest.result.model.digest for bundle in self.bundles)
        file = BytesIO()
        write_table(self.predictions.replace_schema_metadata({FOLD_MODELS: digests}), file)
        return file.getvalue()


def _extra_folds(out: Location, folds: int) -> list[str]:
    """Return the later folds of an earlier cross-validation, the last one first."""
    folder = Folder(absolute(out))
    names = (Part(fold=fold).folder for fold in count(folds))
    saved = takewhile(lambda n: parsed(Manifest, read_record(folder, f"{n}/{MANIFEST}")), names)
    return list(saved)[::-1]


def _check_out(request: Request, out: Location, folds: int) -> None:
    places = [Part(fold=fold).folder for fold in range(folds)] + _extra_folds(out, folds)
    check_ours(out, [PREDICTIONS, CV_FILE, *run_files(*places)])
    workflow = request.workflow
    tables = [workflow.data, *(workflow.holdouts or {}).values()]
    refuse_inputs(join(absolute(out), PREDICTIONS), workflow.upstream or (), tables)


def cross_validate(request: Request, folds: Folds, *, predict: bool) -> Folded:
    folds = folds.settled(request.workflow)
    if request.out is not None:
        _check_out(request, request.out, folds.count)
    listener = among_many(
        request.listener, "Training", "Scoring", "Choosing bins", "Comparing rows"
    )
    request = replace(request, listener=listener)

    def work(session: Session) -> Folded:
        listener(Progress("Folds", 0, folds.count))
        workflow = request.workflow.model_copy(update={"search": None})
        plans = plan_folds(session, workflow, request.params, splits_of(session, folds))
        id = cv_id([plan.job.inputs.run_id for plan in plans])
        plans = [as_part(plan, PartOf(kind="cv", id=id, fold=at)) for at, plan in enumerate(plans)]
        bundles = _train(session, plans)
        held = [plan.job.sets["validation"] for plan in plans]
        return Folded(bundles, out_of_fold.predict(session, bundles, held) if predict else None)

    folded = in_session(request, work)
    if request.out is None:
        return folded
    kept = folded.keep_or_save(request.out, request.notify)
    note_saved(request.store, folded.bundles, kept.bundles, kept.folders_in(request.out))
    return kept


def as_part(plan: Plan, part_of: PartOf) -> Plan:
    """Return the plan of a run whose manifest names the experiment that asked for it."""
    return replace(plan, findings={**plan.findings, "part_of": part_of})


def _train(session: Session, plans: list[Plan]) -> list[Bundle]:
    cluster = session.cluster
    done = count(1)

    def train(where: Cluster, plan: Plan) -> Bundle | DivergedError:
        try:
            bundle = complete_run(replace(session, cluster=where), plan)
        except DivergedError as error:  # raised below, so that the first fold to fail is named
            return error
        where.listener(Progress("Folds", next(done), len(plans)))
        return bundle

    bundles: list[Bundle] = []
    for wave in cluster.retrying(lambda: waves_for(cluster, [plan.job for plan in plans])):
        batch = plans[len(bundles) :][: wave.folds]
        if wave.workers:
            results = run_in_parallel(cluster, wave.workers, train, batch, wave.sharing)
        else:
            results = [train(cluster, plan) for plan in batch]
        for result in results:
            if isinstance(result, DivergedError):
                raise type(result)(f"Fold {len(bundles)}: {result}")
            refuse_blind_stop(result.manifest.result)
            bundles.append(result)
    return bundles
