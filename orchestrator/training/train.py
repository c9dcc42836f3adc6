"""Where `train` starts: the store answers a repeated request, and the pipeline any other.

The answer from the store needs neither a cluster nor XGBoost, so this file imports neither.
"""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from dask.system import CPU_COUNT

from orchestrator.compat.multiprocess import warm_up
from orchestrator.errors import InputError, listed
from orchestrator.model.recorded import check_recorded
from orchestrator.records.cautions import cautions
from orchestrator.records.lineage import SourceFile
from orchestrator.records.manifest import Manifest, Result
from orchestrator.records.packages import RECORDED, XGBOOST_BUILDS, installed
from orchestrator.records.workflow import Source, Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.removal import note_saved
from orchestrator.runs.saving import keep_or_save
from orchestrator.store import memos
from orchestrator.store.chunk_format import missing_chunks
from orchestrator.store.leases import job_lease
from orchestrator.store.run_claims import note_name, user_name
from orchestrator.tables.readers.fingerprints import files_of, fingerprint, records_of
from orchestrator.tables.readers.listing import list_files
from orchestrator.training.request import ALREADY_DONE, Request

_RULES = 2
"""Increase this when `guarantee: auto` comes to mean another run, to void old answers."""


def train_or_reuse(request: Request) -> Bundle:
    """Return the request's run, from the store or newly trained, and save it in any `out`."""
    if request.workflow.search:
        request.notify("train does not use the workflow's search section.")
        request = replace(request, workflow=request.workflow.model_copy(update={"search": None}))
    bundle = _recall(request)
    if bundle is None:
        if request.placement.asks_for_no_workers and "distributed" not in sys.modules:
            warm_up()  # the local workers' imports then overlap with these
        from orchestrator.engines.history import refuse_blind_stop
        from orchestrator.training import layout, pipeline, session

        bundle = session.in_session(layout.laid_out(request), pipeline.train)
        refuse_blind_stop(bundle.manifest.result)
        _remember(request, bundle.manifest)
    return with_result_saved(request, bundle)


def with_result_saved(request: Request, bundle: Bundle) -> Bundle:
    """Save a finished run in any `out`, and return the one that is then there."""
    _warn_of_flagged_rounds(bundle.manifest.result, request)
    if request.out is None:
        return bundle
    saved = keep_or_save(bundle, request.out, request.notify)
    note_saved(request.store, [bundle], [saved], [request.out])
    return saved


def _warn_of_flagged_rounds(result: Result, request: Request) -> None:
    if result.flagged_rounds:
        shown = listed([str(round) for round in result.flagged_rounds], 8)
        request.notify(
            f"Round(s) {shown} have a leaf that is not finite or far outside the run's usual "
            "size. max_delta_step caps the leaves."
        )


def _cache_key(request: Request) -> str | None:
    """Return the cache key, or None for rows or code in memory, or another cluster's files."""
    workflow, placement = request.workflow, request.placement
    if request.frames or request.code or placement.client or placement.scheduler:
        return None
    versions = installed(*XGBOOST_BUILDS, *RECORDED)
    if versions.keys().isdisjoint(XGBOOST_BUILDS):
        return None
    if any(source.query for source in _sources(workflow).values()):
        return None  # only running a query tells what its rows are
    machine = [platform.node(), platform.python_version(), CPU_COUNT, versions]
    layout = [placement.device, placement.workers, placement.threads]
    origin = request.origin and request.origin.plain()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    question = [workflow.plain(), origin, machine, layout, gpus, user_name(), _RULES]
    return memos.memo_key("request", question)


def _remember(request: Request, done: Manifest) -> None:
    key = _cache_key(request)
    if key:
        name = f"runs/{done.result.run}/{done.digest}.json"
        datasets = [f"datasets/{dataset.id}.json" for dataset in done.result.datasets]
        memos.remember(request.store, key, {"manifest": name}, [name, *datasets])


def _recall(request: Request) -> Bundle | None:
    """Return the run that this request gave before on this machine, if its files are unchanged."""
    store = request.store
    key = _cache_key(request)
    answer = memos.recall(store, key) if key else None
    if answer is None:
        return None
    with job_lease(store, request.notify):
        try:
            earlier = Manifest.from_json(store.read(answer["manifest"]) or b"", "")
            model = store.model(earlier.result.model.sha256)
            check_recorded(earlier.result, model, answer["manifest"])
        except InputError:
            return None
        has_bins = store.exists(f"bins/{earlier.result.bins}.json")
        stored = has_bins and not missing_chunks(store, earlier.result.datasets)
        if store.exists(note_name(earlier.result.run, earlier.digest, "ended")):
            return None  # after rm, the same command reads the stored rows and mends them
        if not (earlier.is_sealed and stored and _same_files(request.workflow, earlier)):
            return None
        for text in cautions(earlier.provenance.warnings, earlier.provenance.overlap):
            request.notify(text)
        request.listener(ALREADY_DONE)
        manifest = Manifest.seal(earlier.result, request.invocation.again(store, earlier))
        return Bundle.stored(manifest, model, store)


def _sources(workflow: Workflow) -> dict[str, Source]:
    sources: dict[str, Source | None] = {"train": workflow.data, "validation": workflow.validation}
    named = (sources | (workflow.holdouts or {})).items()
    return {name: source.like(workflow.data) for name, source in named if source and source.path}


def _same_files(workflow: Workflow, earlier: Manifest) -> bool:
    """Return whether the files have the recorded bytes, and the tables the recorded versions."""
    current: list[SourceFile] = []
    with ThreadPoolExecutor(min(CPU_COUNT, 8)) as pool:
        for name, source in _sources(workflow).items():
            files = files_of(list_files(source.path or [], source))
            recorded = [file for file in earlier.provenance.sources if file.set == name]
            if files[0].whole:
                same = [files[0].whole.version] == [file.version for file in recorded]
            else:
                same = [file.name for file in files] == [file.location for file in recorded]
            if not same:
                return False
            current += records_of(name, list(pool.map(fingerprint, files)), {})
    return current == [file.model_copy(update={"rows": 0}) for file in earlier.provenance.sources]
