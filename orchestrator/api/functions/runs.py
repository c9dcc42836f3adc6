"""The operations, as functions."""

import os
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from orchestrator.api.arguments.options import (
    ReadingOptions,
    ReplayOptions,
    SourceOptions,
    Table,
    split_code,
    split_placement,
)
from orchestrator.api.arguments.recorded import (
    Recorded,
    load,
    open_recorded,
    open_search,
    other_sources,
)
from orchestrator.display.progress import listening
from orchestrator.events import Listener
from orchestrator.records.locations import Location, is_url
from orchestrator.results.verdicts import Replay
from orchestrator.runs.lineage import cleanup
from orchestrator.runs.predict.evaluate import Evaluation
from orchestrator.runs.replay import replay as replaying
from orchestrator.runs.replay import verify as verifying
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
    **options: Unpack[ReplayOptions],
) -> Replay:
    """Train a recorded run, or each trial of a search, again. Stops at the first difference.

    The rows come from the store, by default the manifest's, or else from `data` and `validation`.
    The runs that it continues are replayed first, unless `parents` is false.
    An objective or metric of the user's is run only if it is passed in, or with `allow_code`.
    """
    code, others = split_code(options)
    placement, reading = split_placement(others)
    search = open_search(manifest, store)
    opened = search.winner if search else open_recorded(manifest, store)
    sources = other_sources(opened, data, validation, reading)
    with listening(progress) as listener:
        how = sources, store, out, placement, listener, code
        if search:
            return search.replay(*how, parents=parents)
        return replaying.replay(opened, *how, parents=parents)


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
        if search := open_search(manifest, store):
            return search.verify(expect, store, listener)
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
