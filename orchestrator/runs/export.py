"""Exporting a run or a search as one zip file that holds all that a replay needs."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress

from orchestrator.errors import DamagedError, InputError, StoreError, is_outage
from orchestrator.events import Listener, Progress
from orchestrator.records.base import canonical_json
from orchestrator.records.locations import Location, absolute, is_url, parent, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import requirements_file
from orchestrator.records.search_manifest import FILE
from orchestrator.results.exports import Exported as Exported
from orchestrator.runs.bundle import STORE_IN_ZIP, Bundle, UnverifiedRun
from orchestrator.runs.lineage_files import lineage_files
from orchestrator.runs.parents import ancestors, home_of
from orchestrator.runs.searches import UnverifiedSearch
from orchestrator.runs.signature_files import (
    COPIES,
    SIGNATURES,
    SignatureFile,
    signature_files,
    signed_with,
)
from orchestrator.store.archive import Archive
from orchestrator.store.chunks import chunk_objects
from orchestrator.store.folder import Folder
from orchestrator.store.store import FORMAT, MARKER, Store

REQUIREMENTS = "requirements.txt"


def export(
    recorded: "UnverifiedRun | UnverifiedSearch",
    store_at: Location | None,
    out: Location,
    with_data: bool,
    listener: Listener,
) -> Exported:
    """Write the zip, and check every chunk on the way. The file appears whole, or not at all."""
    path = absolute(out)
    if not path.lower().endswith(".zip"):
        raise InputError(f"{public(path)}: the bundle's name should end in .zip.")
    opened, search = (
        (recorded, None) if isinstance(recorded, UnverifiedRun) else (recorded.winner, recorded)
    )
    bundle = Bundle.of(opened, store_at)
    store = _store_of(opened, store_at, with_data)
    trials = [Bundle.of(trial, store_at) for trial in search.trials if trial] if search else []
    members = bundle.attach(opened.attachments(store)).files() | fixed_files(bundle.manifest)
    members |= search_files(search) if search else {}
    copies = {name: members.pop(name) for name in list(members) if name.startswith(f"{COPIES}/")}
    signed = [name for name in members if name.startswith(f"{SIGNATURES}/")]
    signatures = [SignatureFile.parse(name, members[name]) for name in signed]
    members |= lineage_files(bundle.manifest, store, signatures, copies)
    parents = [_as_in(members, each) for each in ancestors(store, bundle.manifest)] if store else []
    for each in (*parents, *trials):
        members[f"{STORE_IN_ZIP}models/{each.manifest.result.model.sha256}.ubj"] = each.model
    for manifest in (trial.manifest for trial in trials):
        name = f"{STORE_IN_ZIP}runs/{manifest.result.run}/{manifest.digest}.json"
        members[name] = manifest.to_json()
    folder, leaf, written = Folder(parent(path)), path.rpartition("/")[2], set[str]()
    homes = []
    if with_data and store:
        homes = [(each, store) for each in trials or [bundle]]
        homes += [(each, home_of(each.manifest, store)) for each in parents]
    # Who could read a zip without rows was not given the rows.
    like_old = not (with_data and _is_bundle_without_rows(path))
    with (
        folder.create(leaf, private=with_data, like_old=like_old) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        for each, home in homes:
            for name, content in _rows(each.manifest, home, written, listener):
                archive.writestr(zipfile.ZipInfo(STORE_IN_ZIP + name), content)
    chunks = sum(name.startswith("chunks/") for name in written)
    digest, size = search.manifest.digest if search else None, folder.size(leaf)
    return Exported(opened.manifest.digest, chunks, len(parents), size, len(trials), digest)


def _store_of(opened: UnverifiedRun, store_at: Location | None, with_data: bool) -> Store | None:
    """Return the run's store, or None if it cannot be read and the zip can do without it."""
    try:
        return opened.store(store_at)
    except StoreError as error:
        if with_data or opened.manifest.result.inputs.parent or is_outage(error):
            raise
        return None


def _as_in(members: Mapping[str, bytes], parent: Bundle) -> Bundle:
    """Give a parent the manifest that the zip has for it. The store's may have other holdouts."""
    folder = f"{STORE_IN_ZIP}runs/{parent.manifest.result.run}/"
    name = next(name for name in members if name.startswith(folder))
    return Bundle(Manifest.from_json(members[name], name), parent.model)


def _is_bundle_without_rows(path: str) -> bool:
    with suppress(InputError, StoreError):
        stored = Archive(path, STORE_IN_ZIP)
        return not is_url(path) and stored.exists(MARKER) and not stored.children("chunks")
    return False


def fixed_files(manifest: Manifest) -> dict[str, bytes]:
    """Return the members that are made from the manifest. Signed zips rely on their every byte."""
    marker = canonical_json({"format": FORMAT})
    return {REQUIREMENTS: requirements_file(manifest).encode(), STORE_IN_ZIP + MARKER: marker}


def search_files(search: "UnverifiedSearch") -> dict[str, bytes]:
    """Return a search's manifest, and the signatures on it or on its winner."""
    if not search.manifest.is_sealed:
        raise DamagedError(f"{FILE} was edited: it does not match its own digest.")
    for number, trial in enumerate(search.trials):
        if trial and trial.holds_another_model():
            raise DamagedError(f"The model file of trial {number} is not the recorded one.")
    files = filter(None, signature_files(search.folder).values())
    found = {FILE: search.file}
    for file in (f for f in files if f.names(search.file) or f.names(search.winner.file)):
        found |= signed_with(file, search.folder)
    return found


def _rows(
    manifest: Manifest, store: Store, written: set[str], listener: Listener
) -> Iterator[tuple[str, bytes]]:
    def is_new(name: str) -> bool:
        fresh = name not in written
        written.add(name)
        return fresh

    result = manifest.result
    if not store.exists(MARKER):
        raise InputError(f"There is no store at {store}. Say where it is, or leave the data out.")
    if is_new(name := f"bins/{result.bins}.json"):
        yield name, canonical_json(store.bins(result.bins).plain())
    for dataset in (d for d in result.datasets if f"datasets/{d.id}.json" not in written):
        for done, ref in enumerate(dataset.chunks, 1):
            if is_new(f"chunks/{ref.id}"):
                for leaf, content in chunk_objects(store, ref).items():
                    yield f"chunks/{ref.id}/{leaf}", content
            listener(Progress("Exporting", done, len(dataset.chunks)))
        if is_new(name := f"datasets/{dataset.id}.json"):
            yield name, canonical_json(dataset.plain())
