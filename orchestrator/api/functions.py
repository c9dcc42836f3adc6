"""The operations, as functions."""

import os
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from orchestrator.api.arguments import (
    ReadingOptions,
    SourceOptions,
    Table,
    split_placement,
)
from orchestrator.api.recorded import Recorded, load, open_recorded, other_sources
from orchestrator.display.progress import listening
from orchestrator.events import Listener
from orchestrator.records.locations import Location, is_url
from orchestrator.runs import cleanup
from orchestrator.runs import replay as replaying
from orchestrator.runs import verify as verifying
from orchestrator.runs.evaluate import Evaluation
from orchestrator.runs.verdicts import Replay
from orchestrator.store.store import DEFAULT_STORE


def replay(
    manifest: Recorded,
    data: Table = None,
    *,
    validation: Table = None,
    store: Location | None = None,
    out: Location | None = None,
    parents: bool = True,
    progress: bool | Listener = True,
    **options: Unpack[SourceOptions],
) -> Replay:
    """Train a recorded run again, and stop at the first round that differs.

    The rows come from the store, by default the manifest's, or else from `data` and `validation`.
    The runs that it continues are replayed first, unless `parents` is false.
    """
    placement, reading = split_placement(options)
    opened = open_recorded(manifest, store)
    sources = other_sources(opened, data, validation, reading)
    with listening(progress) as listener:
        return replaying.replay(opened, sources, store, out, placement, listener, parents=parents)


def predict(
    manifest: Recorded,
    data: Table,
    *,
    output: Literal["prediction", "margin", "contributions"] = "prediction",
    lazy: bool | None = None,
    store: Location | None = None,
    progress: bool | Listener = False,
    **reading: Unpack[ReadingOptions],
) -> Any:
    """A saved run's predictions. See `Run.predict`."""
    return load(manifest, store=store).predict(
        data, output=output, lazy=lazy, progress=progress, **reading
    )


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
        return verifying.verify(open_recorded(manifest, store), expect, store, listener)


def list_runs(*, store: Location = DEFAULT_STORE) -> list[cleanup.StoredRun]:
    """The runs in a store, finished or not."""
    return cleanup.list_runs(store)


def rm(run: Recorded, *, store: Location | None = None) -> str:
    """Forget a run, given also by the start of its id. Returns the id. `gc` then frees its rows."""
    if isinstance(run, str) and not is_url(run) and not os.path.exists(run):
        return cleanup.forget(store or DEFAULT_STORE, run)
    opened = open_recorded(run, store)
    return cleanup.forget(opened.store(store).location, opened.manifest.result.run)


def gc(*, store: Location = DEFAULT_STORE, dry_run: bool = False) -> cleanup.Collection:
    """Remove what no run in the store refers to. It is safe beside a running job."""
    return cleanup.collect(store, dry_run)
