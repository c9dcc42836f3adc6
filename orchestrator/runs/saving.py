"""Saving to `out`, where an earlier command may have left the same run or another."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from orchestrator.errors import InputError, StoreError
from orchestrator.records.locations import Location, absolute, is_url, public
from orchestrator.records.manifest import Manifest, Provenance
from orchestrator.records.search_manifest import SearchProvenance
from orchestrator.runs.bundle import MANIFEST, MODEL, Bundle, Opened
from orchestrator.runs.signing.envelopes import signature_files
from orchestrator.store.folder import Folder

Notify = Callable[[str], None]


def keep_or_save(bundle: Bundle, out: Location, notify: Notify) -> Bundle:
    """Save a run, unless `out` holds an equal one. Return the one that is then there."""
    if kept := equal_in(out, bundle):
        notify(left_alone(out, "run"))
        return kept
    announce_replacing(out, bundle, notify)
    bundle.save(out)
    return bundle


def saved_in(out: Location | None, bundle: Bundle) -> Opened | None:
    """Return a run as it lies in `out`, unless that holds a secret: a Run may be pickled."""
    if out is None or public(path := absolute(out)) != path:
        return None
    return Opened(bundle.manifest, Folder(path), text=dict(bundle.attachments).get(MANIFEST))


def left_alone(out: Location, what: str) -> str:
    return f"{Folder(absolute(out))} already holds this {what}, so its files are left as they are."


def _saved(folder: Folder) -> Opened | None:
    with suppress(InputError, StoreError):
        text = folder.read(MANIFEST) or b""
        return Opened(Manifest.from_json(text, MANIFEST), folder, text=text)
    return None


def equal_in(out: Location, bundle: Bundle) -> Bundle | None:
    """Return the run in `out`, if it is whole, has the same result, and can stand for `bundle`."""
    saved, new = _saved(folder := Folder(absolute(out))), bundle.manifest
    if saved is None or saved.manifest.result != new.result or not saved.manifest.is_sealed:
        return None
    if adds_notes(new.provenance, saved.manifest.provenance) or _lost_its_rows(saved, new):
        return None
    if folder.read(MODEL) != bundle.model:
        return None
    return replace(Bundle.of(replace(saved, content=bundle.model), None), reused=bundle.cached)


def adds_notes(new: Provenance | SearchProvenance, old: Provenance | SearchProvenance) -> bool:
    """Return whether the user asks to record tags, upstream files or a review that `old` lacks."""
    if new.workflow.review not in (None, old.workflow.review):
        return True
    upstream = set(new.upstream or ()) <= set(old.upstream or ())
    return not (upstream and new.tags.items() <= old.tags.items())


def _lost_its_rows(saved: Opened, new: Manifest) -> bool:
    """Return whether the saved manifest names another local store, which no longer has the run."""
    recorded = saved.manifest.provenance.store
    if recorded == new.provenance.store or is_url(recorded):
        return False
    with suppress(InputError, StoreError):
        return not all(map(saved.store(None).lists_chunks_of, new.result.datasets))
    return True


def announce_replacing(out: Location, bundle: Bundle, notify: Notify) -> None:
    """Say what saving `bundle` will replace, if anything."""
    if saved := _saved(folder := Folder(absolute(out))):
        old, same = saved.manifest, saved.manifest.result.run == bundle.manifest.result.run
        what = "an earlier record of this run" if same else f"run {old.result.run[:12]}"
        notify(replacing(folder, f"{what}, with manifest {old.digest[:12]},", saved.file))
    elif present := [name for name in (MANIFEST, MODEL) if folder.exists(name)]:
        notify(f"Replacing {' and '.join(present)} in {folder}, of no run that can be read.")


def replacing(folder: Folder, what: str, text: bytes) -> str:
    """Return the notice that the manifest file `text` is about to be replaced."""
    signed = sum(file.names(text) for file in signature_files(folder).values() if file)
    lapsing = f" Its {signed} signature(s) will not hold for the new one." * bool(signed)
    return f"Replacing {what} in {folder}.{lapsing}"
