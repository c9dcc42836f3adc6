"""Deciding whether to save to `out`, where an earlier command may have left this run or another.

The checks come before the work: an output replaces no file of the user's, and none of the inputs.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from orchestrator.errors import InputError, StoreError
from orchestrator.records.column_types import agreed
from orchestrator.records.lineage import Origin
from orchestrator.records.locations import Location, absolute, is_url, join, public
from orchestrator.records.manifest import Manifest, Provenance
from orchestrator.records.parts import REFIT, Part
from orchestrator.records.search import Search
from orchestrator.records.search_manifest import FILE, SearchManifest, SearchProvenance
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import MANIFEST, MODEL, Bundle, UnverifiedRun
from orchestrator.runs.output_folder import (
    RUN_FILES,
    check_ours,
    check_out,
    folder_at,
    inside,
    is_unfinished,
    parsed,
    read_record,
    run_files,
)
from orchestrator.runs.replacing import replace_files
from orchestrator.runs.signature_files import signatures_on
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.listing import list_files

LAST_SOUND = "last-sound"
BESIDE_THE_RECORD = "replayed"

Notify = Callable[[str], None]


def keep_or_save(bundle: Bundle, out: Location, notify: Notify) -> Bundle:
    """Save a run, unless `out` holds an equal one. Return the one that is then there."""
    kept = equal_in(out, bundle)
    if kept:
        notify(left_alone(out, "run"))
        return kept
    announce_replacing(out, bundle, notify)
    bundle.save(out)
    return bundle


def saved_in(out: Location | None, bundle: Bundle) -> UnverifiedRun | None:
    """Return a run as it lies in `out`, unless that holds a secret: a Run may be pickled."""
    if out is None or public(absolute(out)) != absolute(out):
        return None
    text = dict(bundle.attachments).get(MANIFEST)
    return UnverifiedRun(bundle.manifest, Folder(absolute(out)), text=text)


def left_alone(out: Location, what: str) -> str:
    return f"{Folder(absolute(out))} already holds this {what}, so its files are left as they are."


def check_out_for_run(out: Location | None) -> None:
    check_ours(out, run_files("", LAST_SOUND))


def check_out_for_search(out: Location | None, search: Search) -> None:
    if out is None:
        return
    check_ours(out, [FILE, *RUN_FILES, *(run_files(REFIT.folder) if search.refit else ())])
    check_out(join(absolute(out), "trials"))
    present = set(Folder(absolute(out)).children("trials"))
    trials = [number for number in range(search.trials or 0) if str(number) in present]
    folds = range(search.folds) if search.folds else [None]
    check_ours(out, run_files(*(Part(trial, fold).folder for trial in trials for fold in folds)))


def save_search(out: Location, manifest: SearchManifest, runs: Mapping[Part, Bundle]) -> None:
    """Save a search, and remove an earlier one's refit and folds, which could pass for its own."""
    # The lead's files come first: with them, it is the new search.
    files = {**runs[manifest.result.lead].in_folder(), FILE: manifest.to_json()}
    for part, bundle in runs.items():
        files |= inside(part.folder, bundle.in_folder())

    def outdated() -> list[str]:
        folder = folder_at(out)
        old = parsed(SearchManifest, read_record(folder, FILE))
        parts = [part for part in old.result.runs if part not in runs] if old else []
        places = [part.folder for part in parts if part == REFIT or part.fold is not None]
        return run_files(*(at for at in places if _saved(Folder(join(folder.location, at)))))

    replace_files(out, files, outdated)


def folder_for_replay(out: Location, recorded: Manifest) -> str:
    """Return the folder for a retrained run, once it is checked. It is never that of the record."""
    folder = absolute(out)
    check_out(folder)
    while recorded.digest.encode() in (read_record(Folder(folder), MANIFEST) or b""):
        folder = join(folder, BESIDE_THE_RECORD)
    check_ours(folder, RUN_FILES)
    return folder


def _saved(folder: Folder) -> UnverifiedRun | None:
    with suppress(StoreError):
        text = folder.read(MANIFEST)
        manifest = parsed(Manifest, text)
        if manifest:
            return UnverifiedRun(manifest, folder, text=text)
    return None


def equal_in(out: Location, bundle: Bundle) -> Bundle | None:
    """Return the run in `out`, if it is whole, has the same result, and can stand for `bundle`."""
    folder = Folder(absolute(out))
    saved, new = _saved(folder), bundle.manifest
    if saved is None or saved.manifest.result != new.result or not saved.manifest.is_sealed:
        return None
    if adds_notes(new.provenance, saved.manifest.provenance) or _lost_its_rows(saved, new):
        return None
    types = saved.manifest.provenance.types
    if types and agreed([types, new.provenance.types]) != types:
        return None
    if is_unfinished(folder) or folder.read(MODEL) != bundle.model:
        return None
    kept, asked = saved.manifest, new.provenance.workflow
    if kept.provenance.workflow == asked:  # its queries are then the user's own
        provenance = kept.provenance.model_copy(update={"workflow": asked})
        kept = kept.model_copy(update={"provenance": provenance})
    return Bundle(kept, bundle.model, reused=bundle.cached).with_files_beside(saved)


def adds_notes(new: Provenance | SearchProvenance, old: Provenance | SearchProvenance) -> bool:
    """Return whether the user asks to record tags, upstream files or a review that `old` lacks."""
    if isinstance(new, Provenance) and new.refit not in (None, getattr(old, "refit", None)):
        return True
    if new.workflow.review not in (None, old.workflow.review):
        return True
    upstream = set(new.upstream or ()) <= set(old.upstream or ())
    return not (upstream and new.tags.items() <= old.tags.items())


def _lost_its_rows(saved: UnverifiedRun, new: Manifest) -> bool:
    """Return whether the saved manifest names another local store, which no longer has the run."""
    recorded = saved.manifest.provenance.store
    if recorded == new.provenance.store or is_url(recorded):
        return False
    with suppress(InputError, StoreError):
        return not all(map(saved.store(None).lists_chunks_of, new.result.datasets))
    return True


def announce_replacing(out: Location, bundle: Bundle, notify: Notify) -> None:
    """Say what saving `bundle` will replace, if anything."""
    folder = Folder(absolute(out))
    saved = _saved(folder)
    if saved:
        old = saved.manifest
        same = old.result.run == bundle.manifest.result.run
        what = "an earlier record of this run" if same else f"run {old.result.run[:12]}"
        notify(replacing(folder, f"{what}, with manifest {old.digest[:12]},", saved.file))


def replacing(folder: Folder, what: str, text: bytes) -> str:
    """Return the notice that the manifest file `text` is about to be replaced."""
    signed = len(signatures_on(folder, text))
    lapsing = f" Its {signed} signature(s) will not hold for the new one." if signed else ""
    return f"Replacing {what} in {folder}.{lapsing}"


def files_of(opened: UnverifiedRun) -> Iterator[str]:
    """Yield the file that a run was opened from, and the sources and upstream files it records."""
    if opened.folder:
        yield from (opened.folder.location, opened.name)
    provenance = opened.manifest.provenance
    origins: list[Provenance | Origin] = [provenance, *(provenance.prepared or {}).values()]
    for origin in origins:
        yield from (file.location for file in origin.sources)
        yield from (file.location for file in origin.upstream or ())


def refuse_inputs(out: Location, files: Iterable[str], tables: Iterable[Source] = ()) -> None:
    """Refuse `out` if it is one of `files`, or a file of one of `tables`, by whatever name."""
    path = absolute(out).removeprefix("file://")
    if not is_url(path) and not os.path.exists(path):
        return
    for table in tables:
        if table.path:
            files = [*files, *table.path]
            with suppress(InputError):  # reading the table will say what is wrong with it
                files += [part.location for part in list_files(table.path, table)]
    if any(_is_same_file(path, file) for file in files):
        raise InputError(
            f"{public(path)} is an input of this command or one of the run's sources, and the "
            "output would replace it. Give the output another name."
        )


def _is_same_file(first: str, second: str) -> bool:
    second = second.removeprefix("file://")
    if is_url(first) or is_url(second):
        return public(first) == public(second)
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False
