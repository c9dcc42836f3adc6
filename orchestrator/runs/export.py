"""Exporting a run or an experiment as one zip file that holds all that a replay needs.

The manifest has no hash of its *lineage files*: its parents' manifests and signatures, an external
model, and the checkpoint with the rounds past its best one. A signature lists their hashes, and an
export then holds exactly those.
"""

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from orchestrator.errors import DamagedError, InputError, StoreError, is_outage, quoted
from orchestrator.events import Listener, Progress
from orchestrator.records.base import canonical_json, sha256
from orchestrator.records.locations import Location, absolute, is_url, parent, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.packages import requirements_file
from orchestrator.results.data import Exported
from orchestrator.runs.bundle import STORE_IN_ZIP, Bundle, UnverifiedRun
from orchestrator.runs.experiments import UnverifiedExperiment, named_runs, run_of
from orchestrator.runs.parents import ancestors, home_of, kept_signatures
from orchestrator.runs.signature_files import (
    COPIES,
    SIGNATURES,
    SignatureFile,
    signatures_on,
    with_copies,
)
from orchestrator.store.archive import Archive
from orchestrator.store.chunks import chunk_objects
from orchestrator.store.folder import Folder
from orchestrator.store.store import FORMAT, MARKER, Store

REQUIREMENTS = "requirements.txt"
CHECKPOINTS = "checkpoints/"
_LISTABLE = re.compile(
    r"runs/{id}/{id}\.json|models/{id}\.ubj|checkpoints/{id}/[0-9]+\.zip|"
    r"signed/{id}/[0-9a-f]+/(manifest|signatures/[\w.-]+)\.json".format(id="[0-9a-f]{64}")
)


def export(
    recorded: UnverifiedRun | UnverifiedExperiment,
    store_at: Location | None,
    out: Location,
    with_data: bool,
    listener: Listener,
) -> Exported:
    """Write the zip, and check every chunk on the way. The file appears whole, or not at all."""
    path = absolute(out)
    if not path.lower().endswith(".zip"):
        raise InputError(f"{public(path)}: the bundle's name should end in .zip.")
    opened = run_of(recorded)
    whole = recorded if isinstance(recorded, UnverifiedExperiment) else None
    bundle = Bundle.of(opened, store_at)
    store = _store_of(opened, store_at, with_data)
    parts = [Bundle.of(run, store_at) for run in whole.runs.values()] if whole else []
    members = fixed_files(bundle.manifest)
    if not (whole and whole.manifest.kind == "cv"):  # no fold stands for the others
        members = bundle.attach(opened.attachments(store)).files() | members
    if whole:
        members |= _experiment_files(whole)
    copies = {name: members.pop(name) for name in list(members) if name.startswith(f"{COPIES}/")}
    signed = [name for name in members if name.startswith(f"{SIGNATURES}/")]
    signatures = [SignatureFile.parse(name, members[name]) for name in signed]
    members |= lineage_files(bundle.manifest, store, signatures, copies)
    parents = [_as_in(members, run) for run in ancestors(store, bundle.manifest)] if store else []
    members |= {model_member(run.manifest): run.model for run in (*parents, *parts)}
    members |= {manifest_member(run.manifest): run.manifest.to_json() for run in parts}
    homes = []
    if with_data and store:
        homes = [(run.manifest, store) for run in parts or [bundle]]
        homes += [(run.manifest, home_of(run.manifest, store)) for run in parents]
    folder, leaf = Folder(parent(path)), path.rpartition("/")[2]
    written: set[str] = set()
    # Who could read a zip without rows was not given the rows.
    like_old = not (with_data and _is_bundle_without_rows(path))
    with (
        folder.create(leaf, private=with_data, like_old=like_old) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        for manifest, home in homes:
            for name, content in _rows(manifest, home, written, listener):
                archive.writestr(zipfile.ZipInfo(STORE_IN_ZIP + name), content)
    chunks = sum(name.startswith("chunks/") for name in written)
    done = Exported(opened.manifest.digest, chunks, len(parents), folder.size(leaf))
    if whole is None:
        return done
    if whole.manifest.kind == "cv":
        return replace(done, manifest=whole.manifest.digest, folds=len(parts))
    trials = {part.trial for part in whole.runs} - {None}
    return replace(done, trials=len(trials), search=whole.manifest.digest)


def model_member(manifest: Manifest) -> str:
    """Return the name in a zip of the model of a parent, a trial or a fold."""
    return f"{STORE_IN_ZIP}models/{manifest.result.model.sha256}.ubj"


def manifest_member(manifest: Manifest) -> str:
    return f"{STORE_IN_ZIP}runs/{manifest.result.run}/{manifest.digest}.json"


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


def _experiment_files(whole: UnverifiedExperiment) -> dict[str, bytes]:
    """Return an experiment's manifest, and the signatures on it or on a search's winner."""
    name = whole.manifest.file_name
    if not whole.manifest.is_sealed:
        raise DamagedError(f"{name} was edited: it does not match its own digest.")
    for part, (_, digest) in named_runs(whole.manifest).items():
        if whole.runs[part].holds_another_model():
            raise DamagedError(f"The model file of {part} is not the recorded one.")
        if whole.runs[part].manifest.digest != digest:
            raise DamagedError(f"The manifest of {part} is not the one that {name} names.")
    if whole.manifest.kind == "cv":
        return {name: whole.file}
    signatures = signatures_on(whole.folder, whole.file, whole.lead.file)
    return {name: whole.file} | with_copies(signatures, whole.folder)


def _rows(
    manifest: Manifest, store: Store, written: set[str], listener: Listener
) -> Iterator[tuple[str, bytes]]:
    """Yield a run's bins, chunks and datasets that are not yet in `written`, and add them to it."""
    result = manifest.result
    if not store.exists(MARKER):
        raise InputError(f"There is no store at {store}. Say where it is, or leave the data out.")
    name = f"bins/{result.bins}.json"
    if name not in written:
        written.add(name)
        yield name, canonical_json(store.bins(result.bins).plain())
    for dataset in manifest.datasets:
        name = f"datasets/{dataset.id}.json"
        if name in written:
            continue
        for done, ref in enumerate(dataset.chunks, 1):
            if f"chunks/{ref.id}" not in written:
                written.add(f"chunks/{ref.id}")
                for leaf, content in chunk_objects(store, ref).items():
                    yield f"chunks/{ref.id}/{leaf}", content
            listener(Progress("Exporting", done, len(dataset.chunks)))
        written.add(name)
        yield name, canonical_json(dataset.plain())


def needs_lineage(manifest: Manifest) -> bool:
    return manifest.result.inputs.parent is not None or _has_later_rounds(manifest)


def _has_later_rounds(manifest: Manifest) -> bool:
    result = manifest.result
    return len(result.history) > result.model.rounds and result.inputs.guarantee == "portable"


def lineage_files(
    manifest: Manifest,
    store: Store | None,
    signatures: Iterable[SignatureFile] = (),
    copies: Mapping[str, bytes] | None = None,
) -> dict[str, bytes]:
    """Return the lineage files by their names in a zip: those that a signature lists, or all.

    A listed one is taken from `copies`, since the store may have lost it. A run without a parent
    can do without its store.
    """
    listing = next((file for file in signatures if file.predicate.files is not None), None)
    if listing:
        return dict(_listed_files(manifest, store, listing, copies or {}))
    if store is None:
        return {}
    return {STORE_IN_ZIP + name: content for name, content in _all_files(manifest, store)}


def _all_files(manifest: Manifest, store: Store) -> Iterator[tuple[str, bytes]]:
    first = manifest
    for ancestor in ancestors(store, manifest):
        first = ancestor.manifest
        yield f"runs/{first.result.run}/{first.digest}.json", first.to_json()
        for kept in kept_signatures(store, first.result.run):
            yield from kept.files().items()
    start = first.result.inputs.parent
    if start and start.external and store.exists(f"models/{start.model}.ubj"):
        yield f"models/{start.model}.ubj", store.model(start.model)
    if _has_later_rounds(manifest):
        folder = CHECKPOINTS + manifest.result.inputs.checkpoint_id
        for leaf in store.children(folder)[-1:]:
            content = store.read(f"{folder}/{leaf}")
            if content is not None:
                yield f"{folder}/{leaf}", content


def _listed_files(
    manifest: Manifest, store: Store | None, signature: SignatureFile, copies: Mapping[str, bytes]
) -> Iterator[tuple[str, bytes]]:
    """Yield the files that a signature lists. Anyone may have written it."""
    listed = signature.predicate.files or {}
    for ancestor in ancestors(store, manifest) if store else ():
        run = ancestor.manifest.result.run
        if not any(member.startswith(f"{STORE_IN_ZIP}runs/{run}/") for member in listed):
            raise DamagedError(f"{signature.name} leaves out the parent {run[:12]}. Remove it.")
    for member, digest in listed.items():
        if not member.startswith(STORE_IN_ZIP):
            continue
        name = member.removeprefix(STORE_IN_ZIP)
        content = None
        if _LISTABLE.fullmatch(name):
            content = copies.get(f"{COPIES}/{digest}") or (store.read(name) if store else None)
        if content is None or sha256(content) != digest:
            raise DamagedError(
                f"{signature.name} covers {quoted(name, 200)}, which is missing from the store and "
                f"from {COPIES}. Copy the folder that was signed with all that it holds, or remove "
                "that signature."
            )
        yield member, content
