"""A finished run asked for again, answered with neither a cluster nor XGBoost."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata

from dask.system import CPU_COUNT

from orchestrator.cluster.placement import Placement
from orchestrator.errors import InputError
from orchestrator.events import Listener, Notice
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Source, Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.lineage.invocation import Invocation
from orchestrator.store import memos
from orchestrator.store.leases import job_lease
from orchestrator.store.store import Store
from orchestrator.tables.readers.fingerprints import files_of, fingerprint
from orchestrator.tables.readers.listing import list_files

ALREADY_DONE = Notice("The store already holds this run, so nothing is trained.")
_PACKAGES = (
    *("xgboost", "xgboost-cpu", "dask", "distributed", "dask-cuda", "duckdb", "numba", "numpy"),
    *("pandas", "pyarrow", "zarr"),
)


def _key(workflow: Workflow, placement: Placement) -> str | None:
    """None if others may read the files, or decide the layout."""
    versions = {}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    if placement.client or placement.scheduler or not {"xgboost", "xgboost-cpu"} & set(versions):
        return None
    machine = [platform.node(), platform.python_version(), CPU_COUNT, versions]
    layout = [placement.device, placement.workers, placement.threads]
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    return memos.memo_key("request", [workflow.plain(), machine, layout, gpus])


def note_request(store: Store, workflow: Workflow, placement: Placement, done: Manifest) -> None:
    if key := _key(workflow, placement):
        name = f"runs/{done.result.run}/{done.digest}.json"
        datasets = [f"datasets/{dataset.id}.json" for dataset in done.result.datasets]
        memos.remember(store, key, {"manifest": name}, [name, *datasets])


def recall_request(
    store: Store,
    workflow: Workflow,
    placement: Placement,
    invocation: Invocation,
    listener: Listener,
) -> Bundle | None:
    """The run that this request gave before on this machine, if its files hold the same bytes."""
    key = _key(workflow, placement)
    if key is None or (answer := memos.recall(store, key)) is None:
        return None
    with job_lease(store, lambda text: listener(Notice(text))):
        try:
            earlier = Manifest.from_json(store.read(answer["manifest"]) or b"", "")
            model = store.model(earlier.result.model.sha256)
        except InputError:
            return None
        stored = all(map(store.lists_chunks_of, earlier.result.datasets))
        if not (earlier.is_sealed and stored and _same_files(workflow, earlier)):
            return None
        listener(ALREADY_DONE)
        manifest = Manifest.seal(earlier.result, invocation.again(store, earlier))
        store.put_run(manifest, model)
    return Bundle(manifest, model)


def _same_files(workflow: Workflow, earlier: Manifest) -> bool:
    sources: dict[str, Source | None] = {"train": workflow.data, "validation": workflow.validation}
    files = [
        (name, file)
        for name, source in (sources | (workflow.holdouts or {})).items()
        if source and source.path
        for file in files_of(list_files(source.path, source.like(workflow.data), lambda _: None))
    ]
    recorded = earlier.provenance.sources
    if [(name, file.name) for name, file in files] != [(f.set, f.location) for f in recorded]:
        return False
    with ThreadPoolExecutor(min(CPU_COUNT, 8)) as pool:
        found = pool.map(fingerprint, [file for _, file in files])
        return [each.sha256 for each in found] == [file.sha256 for file in recorded]
