"""Opening a run, a search or a cross-validation, in whichever way the user has named it."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.cross_validation import CrossValidation
from orchestrator.api.run import Run
from orchestrator.api.search_run import SearchRun
from orchestrator.errors import InputError, OrchestratorError, StoreError
from orchestrator.model.model_checks import read_model_file
from orchestrator.records.cv_manifest import CV_FILE
from orchestrator.records.locations import Location, absolute, is_id, join
from orchestrator.records.manifest import Manifest
from orchestrator.records.parts import NO_ONE_MODEL
from orchestrator.runs.bundle import (
    MANIFEST,
    STORE_IN_ZIP,
    Bundle,
    ManifestFile,
    UnverifiedRun,
)
from orchestrator.runs.cleanup import existing_store, find_run
from orchestrator.runs.experiments import UnverifiedExperiment
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder
from orchestrator.store.store import DEFAULT_STORE

Recorded = Run | SearchRun | CrossValidation | Manifest | Location
"""A run, its manifest, the manifest's file or folder, an exported .zip, or the start of its id.

Where only a run will do, a `SearchRun` or its folder stands for its refit, or else its winner.
"""


def open_recorded(recorded: Recorded, store: Location | None) -> UnverifiedRun:
    if isinstance(recorded, SearchRun):
        return recorded.best._origin
    if isinstance(recorded, CrossValidation):
        raise InputError(f"This {NO_ONE_MODEL}")
    if isinstance(recorded, Run):
        return recorded._origin
    if isinstance(recorded, Manifest):
        return UnverifiedRun(recorded)
    if not isinstance(recorded, str | os.PathLike):
        raise InputError(
            f"A run is named by a Run, a manifest, a path or an id, not by a "
            f"{type(recorded).__name__}."
        )
    if not is_id(recorded):
        return UnverifiedRun.at(recorded)
    home = existing_store(store or DEFAULT_STORE)
    run = find_run(home, str(recorded))
    manifests = home.manifests(run)
    if not manifests:
        raise InputError(f"Run {run[:12]} has not finished, so it has no manifest.")
    return UnverifiedRun(manifests[0], name=f"run {run[:12]}", held_in=home)


def open_parent(parent: Any, store: Location) -> UnverifiedRun | bytes | str:
    """Open a run to continue, or return an external model's bytes. A whole id stays as it is."""
    parent = getattr(parent, "run_", parent)
    if hasattr(parent, "get_booster"):
        try:
            parent = parent.get_booster()
        except ValueError:
            raise InputError("The parent is an estimator that has not been fitted.") from None
    if hasattr(parent, "save_raw"):
        try:
            parent = parent.save_raw("ubj")
        except ValueError:
            raise InputError("The parent is a booster that has no trees.") from None
    if isinstance(parent, bytes | bytearray):
        return bytes(parent)
    if is_id(parent):
        return parent if len(parent) == 64 else open_recorded(parent, store)
    model = read_model_file(absolute(parent)) if isinstance(parent, str | os.PathLike) else None
    return model or open_recorded(parent, None)


def open_run_or_experiment(
    recorded: Recorded, store: Location | None
) -> UnverifiedRun | UnverifiedExperiment:
    """Open a search, a cross-validation or the manifest of one whole, and all else as a run."""
    if isinstance(recorded, SearchRun | CrossValidation):
        manifest = recorded.manifest
        whole = UnverifiedExperiment(manifest, {p: r._origin for p, r in recorded._parts.items()})
        with suppress(InputError, StoreError):  # its folder may have its signatures
            if recorded._out:
                saved = ManifestFile.at(join(os.fspath(recorded._out), manifest.file_name))
                if manifest.from_json(saved.content, saved.name) == manifest:
                    return replace(whole, folder=saved.folder, text=saved.content)
        return whole
    if not isinstance(recorded, str | os.PathLike) or is_id(recorded):
        return open_recorded(recorded, store)
    file = ManifestFile.at(recorded)
    if file.kind is None:
        return open_recorded(recorded, store)
    if file.held_in is None:
        return UnverifiedExperiment.of(file, store)
    whole = UnverifiedExperiment.of(file, None)
    at_top = whole.lead if file.kind == "search" else None
    return replace(whole, runs={p: _in_zip(r, file, r is at_top) for p, r in whole.runs.items()})


def open_model(recorded: Recorded, store: Location | None) -> UnverifiedRun:
    """Open a run, or the one that a search stands for, also if it is named by its search.json."""
    opened = open_run_or_experiment(recorded, store)
    if isinstance(opened, UnverifiedRun):
        return opened
    return opened.lead if opened.manifest.kind == "search" else open_recorded(recorded, store)


def _in_zip(run: UnverifiedRun, whole: ManifestFile, at_top: bool) -> UnverifiedRun:
    """Give a run its model from the zip, whichever store its rows are to be read from."""
    if at_top:
        return replace(run, folder=whole.folder, name=join(str(whole.folder), MANIFEST))
    name = f"{STORE_IN_ZIP}models/{run.manifest.result.model.sha256}.ubj"
    return replace(run, content=whole.folder.read(name) or run.model(None))


@documented
def load(manifest: Recorded, *, store: Location | None = None) -> Run:
    """Open a saved run. Its model is the file beside the manifest, or else the store's."""
    if isinstance(manifest, Run):
        return manifest
    opened = open_recorded(manifest, store)
    return Run(Bundle.of(opened, store), opened)


def names_a_run(name: str) -> bool:
    """Return whether `name` is that of a run and not of data, which can be a folder or .zip too."""
    if name.endswith(".metadata.json") or re.match(r"(jdbc:)?postgres[\w+]*://", name):
        return False
    if is_id(name) or name.lower().endswith(".json"):
        return True
    with suppress(OrchestratorError):
        container = Archive if name.lower().endswith(".zip") else Folder
        return any(map(container(absolute(name)).exists, (MANIFEST, CV_FILE)))
    return False
