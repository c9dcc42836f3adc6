"""Finding the runs that a run continues, and keeping them and their signatures in its store."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import DamagedError, InputError
from orchestrator.model.model_checks import read_model_file
from orchestrator.model.recorded import check_recorded
from orchestrator.records.base import sha256
from orchestrator.records.consistency import consistent
from orchestrator.records.locations import absolute
from orchestrator.records.manifest import Manifest
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.runs.output_folder import MANIFEST, parsed
from orchestrator.runs.signature_files import SIGNATURES, SignatureFile, signatures_on
from orchestrator.store.erased import tombstone_of
from orchestrator.store.store import Store

SIGNED = "signed"


@dataclass(frozen=True)
class KeptSignature:
    """A signature that a store keeps for a run's children, with the manifest file that it is on."""

    run: str
    text: bytes
    signature: SignatureFile

    @property
    def folder(self) -> str:
        """Its own folder in the store, which never changes."""
        return f"{SIGNED}/{self.run}/{sha256(self.signature.content)[:16]}"

    def files(self) -> dict[str, bytes]:
        files = {self.signature.name: self.signature.content, MANIFEST: self.text}
        return {f"{self.folder}/{name}": content for name, content in files.items()}

    def put(self, store: Store) -> None:
        for name, content in self.files().items():
            if not store.exists(name):
                store.write(name, content)


def kept_signatures(store: Store, run: str) -> Iterator[KeptSignature]:
    for leaf in filter(str.isalnum, store.children(f"{SIGNED}/{run}")):
        place = f"{SIGNED}/{run}/{leaf}/"
        text = store.read(place + MANIFEST) or b""
        manifest = parsed(Manifest, text)
        if manifest and manifest.result.run == run:
            for file in signatures_on(store, text, place=place):
                yield KeptSignature(run, text, file)


def stored_run(store: Store, run: str) -> Bundle:
    finished = store.finished(run, or_elsewhere=True)
    if finished is None:
        raise InputError(f"The parent run {run} is not in the store {store}.")
    manifest, model = finished
    consistent(manifest, f"The manifest of run {run[:12]} in {store}")
    check_recorded(manifest.result, model, f"The model of run {run[:12]} in {store}")
    return Bundle(manifest, model)


def ancestors(store: Store, manifest: Manifest) -> Iterator[Bundle]:
    """Yield the runs that `manifest` continues, from its parent back to the first.

    The first may have started from an external model, which is no run.
    """
    seen = set()
    link = manifest.result.inputs.parent
    while link and not link.external:
        parent = stored_run(store, link.run)
        if parent.manifest.result.model.digest != link.model:
            raise DamagedError(f"Run {link.run} in {store} is not the recorded parent model.")
        inputs = parent.manifest.result.inputs
        if inputs.run_id in seen:
            raise DamagedError(f"The runs in {store} are each other's parents.")
        seen.add(inputs.run_id)
        yield parent
        link = inputs.parent


def adopt(store: Store, parent: str | UnverifiedRun | bytes) -> str:
    """Copy what `store` lacks of a parent run, its ancestors and their signatures. Return its id.

    An external model, given as its bytes or its file, has their hash as its id.
    """
    if isinstance(parent, str) and re.fullmatch("[0-9a-f]{64}", parent):
        if store.exists(f"models/{parent}.ubj"):
            return parent
        return stored_run(store, parent).manifest.result.run
    if isinstance(parent, str):
        parent = read_model_file(absolute(parent)) or parent
    if isinstance(parent, bytes):
        store.write(f"models/{sha256(parent)}.ubj", parent)
        return sha256(parent)
    opened = UnverifiedRun.at(parent) if isinstance(parent, str) else parent
    bundle = Bundle.of(opened, None)
    result = bundle.manifest.result
    if result.inputs.run_id != result.run:
        raise DamagedError(f"{opened.name} was edited: its inputs do not give its run id.")
    held = store.finished(result.run, or_elsewhere=True)
    if held and held[0].result.model.digest != result.model.digest:
        raise DamagedError(f"{store} holds another model for the run of {opened.name}.")
    if held is None:
        _copy_with_ancestors(store, bundle, opened.store(None))
    elif opened.is_zip or not _has_ancestors(store, bundle.manifest):
        with suppress(InputError):  # its own store may be gone, or lack the same
            _copy_with_ancestors(store, bundle, opened.store(None))
    for name, content in bundle.attachments:
        if name.startswith(f"{SIGNATURES}/"):
            KeptSignature(result.run, opened.file, SignatureFile.parse(name, content)).put(store)
    return result.run


def _has_ancestors(store: Store, manifest: Manifest) -> bool:
    with suppress(InputError):
        first = [manifest, *(bundle.manifest for bundle in ancestors(store, manifest))][-1]
        start = first.result.inputs.parent
        return start is None or store.exists(f"models/{start.model}.ubj")
    return False


def _copy_with_ancestors(store: Store, parent: Bundle, home: Store) -> None:
    line = [parent, *ancestors(home, parent.manifest)]
    start = line[-1].manifest.result.inputs.parent
    if start and home.exists(f"models/{start.model}.ubj"):
        adopt(store, home.model(start.model))
    for bundle in reversed(line):
        if store.finished(bundle.manifest.result.run, or_elsewhere=True) is None:
            store.put_run(_as_foreign(bundle.manifest), bundle.model)
        for kept in kept_signatures(home, bundle.manifest.result.run):
            kept.put(store)


def _as_foreign(manifest: Manifest) -> Manifest:
    """Mark a manifest as computed elsewhere, so that `train` never takes it for a cached result."""
    origin = {"computed_by": manifest.provenance.computed_by or manifest.digest}
    return Manifest.seal(manifest.result, manifest.provenance.model_copy(update=origin))


def home_of(ancestor: Manifest, store: Store) -> Store:
    """Return the store with an ancestor's rows: its descendant's, or else the one it records."""
    id = ancestor.result.inputs.dataset.id
    here = store.exists(f"datasets/{id}.json") or tombstone_of(store, id)
    return store if here or type(store) is not Store else UnverifiedRun(ancestor).store(None)
