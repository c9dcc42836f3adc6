"""Cross-validation: each fold is an ordinary run, with a split and bins of its own."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import count, takewhile
from numbers import Integral
from typing import Any

import pyarrow as pa
from pyarrow.parquet import read_table, write_table

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.parallel_runs import run_in_parallel
from orchestrator.engines.history import refuse_blind_stop
from orchestrator.errors import DivergedError, InputError
from orchestrator.events import Progress, among_many
from orchestrator.ingest.splits import TooFewToStop
from orchestrator.records.locations import Location, absolute, join
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import MAX_FOLDS, Split, Validation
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
from orchestrator.training.pipeline import complete_run, ingest_and_plan
from orchestrator.training.planning import Plan
from orchestrator.training.request import Request
from orchestrator.training.session import Session, in_session
from orchestrator.tuning import out_of_fold
from orchestrator.tuning.fold_splits import Splits, drawn_splits, forward_splits
from orchestrator.tuning.waves import waves_for

_STOP_FRACTIONS = (0.2, 0.5, 0.8)
"""The share of a fold's training rows that decide early stopping: the first that is enough."""


@dataclass(frozen=True)
class Folded:
    bundles: list[Bundle]
    predictions: pa.Table | None
    """The out-of-fold predictions. Their `row` counts the source's rows before the filter."""

    def folders_in(self, out: Location) -> list[str]:
        return [folder_of(out, fold) for fold in range(len(self.bundles))]

    def save(self, out: Location) -> None:
        """Save the folds in place of any earlier ones in `out`, of which there may be more."""
        files = {PREDICTIONS: self._table_file()}
        for fold, bundle in enumerate(self.bundles):
            files |= inside(f"fold-{fold}", bundle.in_folder())
        replace_files(out, files, lambda: run_files(*_extra_folds(out, len(self.bundles))))

    def keep_or_save(self, out: Location, notify: saving.Notify) -> "Folded":
        """Save the folds that `out` holds no equal of. Return the folds that are then there."""
        folder = Folder(absolute(out))
        kept = list(map(saving.equal_in, self.folders_in(out), self.bundles))
        new = [fold for fold, equal in enumerate(kept) if equal is None]
        extra = _extra_folds(out, len(kept))
        for fold in new:
            saving.announce_replacing(folder_of(out, fold), self.bundles[fold], notify)
        if extra:
            notify(f"Removing {len(extra)} fold(s) of an earlier cross-validation from {folder}.")
        folded = replace(self, bundles=[kept[fold] or b for fold, b in enumerate(self.bundles)])
        if new or extra or is_unfinished(folder) or self._lacks_predictions(folder):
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
    names = (f"fold-{fold}" for fold in count(folds))
    saved = takewhile(lambda n: parsed(Manifest, read_record(folder, f"{n}/{MANIFEST}")), names)
    return list(saved)[::-1]


def _check_out(request: Request, out: Location, folds: int) -> None:
    places = [f"fold-{fold}" for fold in range(folds)] + _extra_folds(out, folds)
    check_ours(out, [PREDICTIONS, *run_files(*places)])
    workflow = request.workflow
    tables = [workflow.data, *(workflow.holdouts or {}).values()]
    refuse_inputs(join(absolute(out), PREDICTIONS), workflow.upstream or (), tables)


def folder_of(out: Location, fold: int) -> str:
    return join(absolute(out), f"fold-{fold}")


def cross_validate(
    request: Request, folds: int, forward: str | None, drawing: Mapping[str, Any], *, predict: bool
) -> Folded:
    """Train on folds that follow the column `forward`, or else are drawn as `drawing` says.

    That has a split's `by`, `seed` and `stratified`. With none of these options, the folds are of
    the same kind as the workflow's split.
    """
    if not isinstance(folds, Integral) or not 2 <= folds <= MAX_FOLDS:
        raise InputError(f"folds is {folds}, but it should be from 2 to {MAX_FOLDS}.")
    folds = int(folds)
    if request.workflow.validation and not request.workflow.split:
        raise InputError(
            "validation is a table, which cv would ignore: the folds take its place. List it "
            "under holdouts to score each fold on it, or leave it out (--set validation=null)."
        )
    split = request.workflow.split or Split()
    if split.until is not None:
        condition = json.dumps([split.column, "<", split.until], ensure_ascii=False)
        raise InputError(
            "validation.until leaves rows out, and cv would ignore it: the folds take the split's "
            f"place. Remove it (--set validation.until=null), and add {condition} to data.filter."
        )
    drawing = {key: value for key, value in drawing.items() if value is not None}
    if forward and drawing:
        raise InputError("Forward folds are not drawn, so by, seed and stratified do not apply.")
    if not (forward or drawing):
        forward = split.column
    if request.out is not None:
        _check_out(request, request.out, folds)
    listener = among_many(
        request.listener, "Training", "Scoring", "Choosing bins", "Comparing rows"
    )
    request = replace(request, listener=listener)

    def work(session: Session) -> Folded:
        listener(Progress("Folds", 0, folds))
        if forward:
            splits = forward_splits(session, folds, forward)
        else:
            splits = drawn_splits(split, folds, drawing)
        plans = [_plan(session, splits, fold) for fold in range(folds)]
        bundles = _train(session, plans)
        held = [plan.job.sets["validation"] for plan in plans]
        return Folded(bundles, out_of_fold.predict(session, bundles, held) if predict else None)

    folded = in_session(request, work)
    if request.out is None:
        return folded
    kept = folded.keep_or_save(request.out, request.notify)
    note_saved(request.store, folded.bundles, kept.bundles, kept.folders_in(request.out))
    return kept


def _plan(session: Session, splits: Splits, fold: int) -> Plan:
    """Plan a fold's run. It stops early on some of its training rows, and not on the fold."""
    request = session.request
    stops_early = request.workflow.early_stopping or "early_stopping" in request.params
    for fraction in _STOP_FRACTIONS if stops_early else [None]:
        split = Validation.parse(splits(fold, fraction), "The folds")
        workflow = request.workflow.model_copy(update={"validation": split, "search": None})
        try:
            return ingest_and_plan(session, workflow, request.params)
        except TooFewToStop as error:
            problem = str(error)
    raise InputError(f"Fold {fold}: {problem}")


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
