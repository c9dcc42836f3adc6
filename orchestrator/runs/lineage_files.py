"""The files of a store that go into a run's zip, though its manifest has no hash of them.

They are its parents' manifests and signatures, an external model, and the checkpoint with the
rounds past its best one. A signature lists their hashes, and an export then holds exactly those.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from orchestrator.errors import DamagedError, quoted
from orchestrator.records.base import sha256
from orchestrator.records.manifest import Manifest
from orchestrator.runs.bundle import STORE_IN_ZIP
from orchestrator.runs.kept_signatures import kept_signatures
from orchestrator.runs.parents import ancestors
from orchestrator.runs.signature_files import COPIES, SignatureFile
from orchestrator.store.store import Store

CHECKPOINTS = "checkpoints/"
_LISTABLE = re.compile(
    r"runs/{id}/{id}\.json|models/{id}\.ubj|checkpoints/{id}/[0-9]+\.zip|"
    r"signed/{id}/[0-9a-f]+/(manifest|signatures/[\w.-]+)\.json".format(id="[0-9a-f]{64}")
)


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
    """Return the files by their names in a zip: those that a signature lists, or else all.

    A listed one is taken from `copies`, since the store may have lost it. A run without a parent
    can do without its store.
    """
    listing = next((file for file in signatures if file.predicate.files is not None), None)
    if listing:
        found = dict(_listed_files(manifest, store, listing, copies or {}))
    else:
        found = dict(_all_files(manifest, store)) if store else {}
    return {STORE_IN_ZIP + name: content for name, content in found.items()}


def _all_files(manifest: Manifest, store: Store) -> Iterator[tuple[str, bytes]]:
    first = manifest
    for parent in ancestors(store, manifest):
        first = parent.manifest
        yield f"runs/{first.result.run}/{first.digest}.json", first.to_json()
        for kept in kept_signatures(store, first.result.run):
            yield from kept.files().items()
    start = first.result.inputs.parent
    if start and start.external and store.exists(name := f"models/{start.model}.ubj"):
        yield name, store.model(start.model)
    if _has_later_rounds(manifest):
        folder = CHECKPOINTS + manifest.result.inputs.checkpoint_id
        for leaf in store.children(folder)[-1:]:
            if (content := store.read(name := f"{folder}/{leaf}")) is not None:
                yield name, content


def _listed_files(
    manifest: Manifest, store: Store | None, signature: SignatureFile, copies: Mapping[str, bytes]
) -> Iterator[tuple[str, bytes]]:
    """Yield the files that a signature lists. Anyone may have written it."""
    listed = signature.predicate.files or {}
    for parent in ancestors(store, manifest) if store else ():
        run = parent.manifest.result.run
        if not any(member.startswith(f"{STORE_IN_ZIP}runs/{run}/") for member in listed):
            raise DamagedError(f"{signature.name} leaves out the parent {run[:12]}. Remove it.")
    for member, digest in listed.items():
        if (name := member.removeprefix(STORE_IN_ZIP)) == member:
            continue
        content = None
        if _LISTABLE.fullmatch(name):
            content = copies.get(f"{COPIES}/{digest}") or (store.read(name) if store else None)
        if content is None or sha256(content) != digest:
            raise DamagedError(
                f"{signature.name} covers {quoted(name, 200)}, which is missing from the store and "
                f"from {COPIES}. Copy the folder that was signed with all that it holds, or remove "
                "that signature."
            )
        yield name, content
