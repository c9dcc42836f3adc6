"""The request cache, which answers a repeated request with neither a cluster nor XGBoost."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor

from dask.system import CPU_COUNT

from orchestrator.errors import InputError
from orchestrator.events import Notice
from orchestrator.model.recorded import check_recorded
from orchestrator.records.lineage import SourceFile, cautions
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import RECORDED, XGBOOST_BUILDS, installed
from orchestrator.records.workflow import Source, Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.store import memos
from orchestrator.store.leases import job_lease
from orchestrator.store.run_claims import note_name, user_name
from orchestrator.tables.readers.fingerprints import files_of, fingerprint, records_of
from orchestrator.tables.readers.listing import list_files
from orchestrator.training.keeping import holds_rows_and_bins
from orchestrator.training.request import Request

ALREADY_DONE = Notice("The store already holds this run, so nothing is trained.")
_RULES = 2
"""Raised when `guarantee: auto` comes to mean another run, so that old answers are not found."""


def _key(request: Request) -> str | None:
    """Return the cache key, or None for rows or code in memory, or another cluster's files."""
    workflow, placement = request.workflow, request.placement
    if request.frames or request.code or placement.client or placement.scheduler:
        return None
    if (versions := installed(*XGBOOST_BUILDS, *RECORDED)).keys().isdisjoint(XGBOOST_BUILDS):
        return None
    if any(source.query for source in _sources(workflow).values()):
        return None  # only running a query tells what its rows are
    machine = [platform.node(), platform.python_version(), CPU_COUNT, versions]
    layout = [placement.device, placement.workers, placement.threads]
    origin = request.origin and request.origin.plain()
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    question = [workflow.plain(), origin, machine, layout, gpus, user_name(), _RULES]
    return memos.memo_key("request", question)


def add(request: Request, done: Manifest) -> None:
    if key := _key(request):
        name = f"runs/{done.result.run}/{done.digest}.json"
        datasets = [f"datasets/{dataset.id}.json" for dataset in done.result.datasets]
        memos.remember(request.store, key, {"manifest": name}, [name, *datasets])


def find(request: Request) -> Bundle | None:
    """Return the run that this request gave before on this machine, if its files are unchanged."""
    key, store = _key(request), request.store
    if key is None or (answer := memos.recall(store, key)) is None:
        return None
    with job_lease(store, request.notify):
        try:
            earlier = Manifest.from_json(store.read(answer["manifest"]) or b"", "")
            model = store.model(earlier.result.model.sha256)
            check_recorded(earlier.result, model, answer["manifest"])
        except InputError:
            return None
        stored = holds_rows_and_bins(store, earlier.result)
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
    found: list[SourceFile] = []
    with ThreadPoolExecutor(min(CPU_COUNT, 8)) as pool:
        for name, source in _sources(workflow).items():
            files = files_of(list_files(source.path or [], source, lambda _: None))
            recorded = [file for file in earlier.provenance.sources if file.set == name]
            if whole := files[0].whole:
                same = [whole.version] == [file.version for file in recorded]
            else:
                same = [file.name for file in files] == [file.location for file in recorded]
            if not same:
                return False
            found += records_of(name, list(pool.map(fingerprint, files)), {})
    return found == [file.model_copy(update={"rows": 0}) for file in earlier.provenance.sources]
