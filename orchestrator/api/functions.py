"""The operations, as functions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from numpy.typing import ArrayLike

from orchestrator.api.arguments import (
    ReadingOptions,
    SourceOptions,
    Table,
    TrainOptions,
    source_of,
    split_placement,
    workflow_of,
)
from orchestrator.api.run import Run
from orchestrator.display.progress import listening
from orchestrator.errors import DivergedError, InputError, quoted
from orchestrator.events import Listener
from orchestrator.records.locations import Location, absolute, is_url, parent
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Workflow
from orchestrator.runs import cleanup
from orchestrator.runs import replay as replaying
from orchestrator.runs import train as training
from orchestrator.runs import verify as verifying
from orchestrator.runs.bundle import Bundle, Opened
from orchestrator.runs.evaluate import Evaluation
from orchestrator.runs.provenance import Invocation
from orchestrator.store.store import DEFAULT_STORE

Recorded = Run | Manifest | Location
"""A run, its manifest, the manifest's file, or the folder that holds it."""


def train(
    data: Table = None,
    label: str | Sequence[str] | ArrayLike | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    rounds: int | None = None,
    validation: float | Mapping[str, Any] | Table = None,
    holdouts: Mapping[str, Any] | None = None,
    early_stopping: int | None = None,
    guarantee: Literal["auto", "portable", "pinned"] | None = None,
    pinned: Mapping[str, int] | None = None,
    guard: Literal["repair", "stop", "off"] | None = None,
    workflow: Workflow | Location | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    store: Location = DEFAULT_STORE,
    out: Location | None = None,
    tags: Mapping[str, str] | None = None,
    progress: bool | Listener = True,
    **options: Unpack[TrainOptions],
) -> Run:
    """Train a model that replays exactly. A finished run is taken from the store.

    The arguments have the names and meanings of a workflow's keys, and override those of
    `workflow`. `validation` may also be a fraction or a table, and a holdout may be a table.
    `label`, `weight`, `base_margin`, `exposure` and `group` may be arrays beside in-memory data.
    `settings` sets dotted keys, such as `{"params.eta": 0.1}`. With `out`, the run is saved there.
    `progress` is whether to show progress on stderr, or a function that is given each event.
    """
    placement, columns = split_placement(options)
    keys = {
        "data.label": label,
        "rounds": rounds,
        "early_stopping": early_stopping,
        "guarantee": guarantee,
        "pinned": pinned,
        "guard": guard,
        **{f"data.{key}": value for key, value in columns.items()},
        **{f"params.{key}": value for key, value in (params or {}).items()},
    }
    keys = {key: value for key, value in keys.items() if value is not None} | dict(settings or {})
    resolved, frames = workflow_of(workflow, data, validation, holdouts, keys)
    folder = parent(absolute(workflow)) if isinstance(workflow, str | os.PathLike) else "."
    invocation = Invocation(tags or {}, folder)
    with listening(progress) as listener:
        try:
            return Run(
                training.train(resolved, frames, store, out, placement, invocation, listener)
            )
        except DivergedError as error:
            error.last_sound = error.last_sound and Run(error.last_sound)
            raise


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
