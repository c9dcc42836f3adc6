"""The operations, as functions."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from orchestrator.api.arguments import (
    ReadingOptions,
    SourceOptions,
    Table,
    source_of,
    split_placement,
)
from orchestrator.api.run import Run
from orchestrator.display.progress import listening
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener
from orchestrator.records.locations import Location, is_url
from orchestrator.records.manifest import Manifest
from orchestrator.runs import cleanup
from orchestrator.runs import replay as replaying
from orchestrator.runs import verify as verifying
from orchestrator.runs.bundle import Bundle, Opened
from orchestrator.runs.evaluate import Evaluation
from orchestrator.store.store import DEFAULT_STORE

Recorded = Run | Manifest | Location
"""A run, its manifest, the manifest's file, or the folder that holds it."""


def _opened(recorded: Recorded) -> Opened:
    if isinstance(recorded, Run):
        return Opened(recorded.manifest)
    return Opened(recorded) if isinstance(recorded, Manifest) else Opened.at(recorded)


def load(manifest: Recorded, *, store: Location | None = None) -> Run:
    """A saved run. The model is the file beside the manifest, or else the store's."""
    return manifest if isinstance(manifest, Run) else Run(Bundle.of(_opened(manifest), store))


def replay(
    manifest: Recorded,
    data: Table = None,
    *,
    validation: Table = None,
    store: Location | None = None,
    out: Location | None = None,
    progress: bool | Listener = True,
    **options: Unpack[SourceOptions],
) -> replaying.Replay:
    """Train a recorded run again, and stop at the first round that differs.

    The rows come from the store, by default the manifest's, or else from `data` and `validation`.
    """
    placement, reading = split_placement(options)
    tables = {"train": data, "validation": validation}
    opened = _opened(manifest)
    sources = {
        name: source_of(t, reading, opened.manifest) for name, t in tables.items() if t is not None
    }
    if reading and not sources:
        raise InputError(f"The option {quoted(next(iter(reading)))} is of no use without data.")
    with listening(progress) as listener:
        return replaying.replay(opened, sources, store, out, placement, listener)


def predict(
    manifest: Recorded,
    data: Table,
    *,
    store: Location | None = None,
    progress: bool | Listener = False,
    **reading: Unpack[ReadingOptions],
) -> Any:
    """A saved run's predictions. See `Run.predict`."""
    return load(manifest, store=store).predict(data, progress=progress, **reading)


def evaluate(
    manifest: Recorded,
    data: Table,
    *,
    metrics: Sequence[str] | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **options: Unpack[SourceOptions],
) -> Evaluation:
    """A saved run's metrics on other data. See `Run.evaluate`."""
    run = load(manifest, store=store)
    return run.evaluate(data, metrics=metrics, store=store, progress=progress, **options)


def verify(
    manifest: Recorded,
    *,
    expect: str | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> verifying.Verification:
    """Rehash the manifest, its model, bins and chunks. `expect` is the manifest's known digest."""
    with listening(progress) as listener:
        return verifying.verify(_opened(manifest), expect, store, listener)


def list_runs(*, store: Location = DEFAULT_STORE) -> list[cleanup.StoredRun]:
    """The runs in a store, finished or not."""
    return cleanup.list_runs(store)


def rm(run: Recorded, *, store: Location | None = None) -> str:
    """Forget a run, given also by the start of its id. Returns the id. `gc` then frees its rows."""
    if isinstance(run, str) and not is_url(run) and not os.path.exists(run):
        return cleanup.forget(store or DEFAULT_STORE, run)
    opened = _opened(run)
    return cleanup.forget(opened.store(store).location, opened.manifest.result.run)


def gc(*, store: Location = DEFAULT_STORE, dry_run: bool = False) -> cleanup.Collection:
    """Remove what no run in the store refers to. It is safe beside a running job."""
    return cleanup.collect(store, dry_run)
