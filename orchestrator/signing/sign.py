"""Adding a signature to a saved run or search."""

from collections.abc import Mapping
from contextlib import suppress

from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.records.base import sha256
from orchestrator.records.locations import Location, is_url
from orchestrator.records.search_manifest import FILE
from orchestrator.results.verdicts import Signature
from orchestrator.runs.bundle import (
    MANIFEST,
    MODEL,
    STORE_IN_ZIP,
    TRAINED_BY,
    UnverifiedRun,
)
from orchestrator.runs.experiments import UnverifiedExperiment, run_of
from orchestrator.runs.export import lineage_files, needs_lineage
from orchestrator.runs.invocation import now
from orchestrator.runs.parents import KeptSignature
from orchestrator.runs.replacing import replace_files
from orchestrator.runs.signature_files import (
    COPIES,
    SIGNATURES,
    Predicate,
    SignatureFile,
    signature_files,
    statement,
    with_copies,
)
from orchestrator.signing.checking import ZipCheck, is_won_by, signatures_in
from orchestrator.signing.keys import PrivateKey
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder


def sign(
    recorded: UnverifiedRun | UnverifiedExperiment,
    folder: Folder,
    store_at: Location | None,
    key: PrivateKey,
    signer: str,
) -> Signature:
    """Sign a run or a search that has been verified, with all that its zip holds or will hold."""
    run = run_of(recorded)
    hashes = {} if run is recorded else {FILE: sha256(recorded.file)}
    hashes |= {MANIFEST: sha256(run.file), MODEL: run.manifest.result.model.sha256}
    # Each key has a file of its own, so that no signer rewrites another's.
    digest = recorded.manifest.digest
    name = f"{SIGNATURES}/{digest[:16]}-{key.public.id[:16]}.dsse.json"
    present = signature_files(folder)
    others = [f for f in present.values() if f and f.name != name and f.names(run.file)]
    files = _other_files(run, folder, store_at, others)
    covered = None if files is None else {member: sha256(files[member]) for member in files}
    if isinstance(folder, Archive):
        problems = ZipCheck(folder, hashes.values(), covered, None).problems
        if problems:
            raise DamagedError(
                f"{folder} is not as it was exported, so it is not signed: {problems[0]}"
            )
    predicate = Predicate(manifest=digest, signer=signer, signed=now(), files=covered)
    file = present.get(name)
    is_new = not (file and _is_unchanged(file, hashes, predicate) and key.public.signed(file))
    if file is None or is_new:
        file = SignatureFile.parse(name, key.envelope(statement(hashes, predicate)))
    if not isinstance(folder, Archive):
        stored = (content for member, content in (files or {}).items() if "/" in member)
        copies = {f"{COPIES}/{sha256(content)}": content for content in stored}
        if is_new or not all(map(folder.exists, copies)):
            replace_files(folder.location, copies | {name: file.content})
    elif is_new:
        folder.add(name, file.content)
    _keep_in_store(run, store_at, file)
    return next(made for made in signatures_in(file, [key.public]) if made.verified)


def _is_unchanged(file: SignatureFile, hashes: Mapping[str, str], predicate: Predicate) -> bool:
    """Return whether signing would only change the time."""
    earlier = file.predicate.model_copy(update={"signed": predicate.signed})
    return file.subjects == set(hashes.values()) and earlier == predicate


def _other_files(
    run: UnverifiedRun, folder: Folder, store_at: Location | None, others: list[SignatureFile]
) -> dict[str, bytes] | None:
    """Return the members that do not follow from the manifest, or None if some are not at hand.

    A zip cannot hold two lists, so that of another signature is taken over.
    """
    files, manifest = {}, run.manifest
    if isinstance(folder, Archive):
        files = lineage_files(manifest, Archive(folder.location, STORE_IN_ZIP), others)
    elif needs_lineage(manifest):
        try:
            copies = with_copies(others, folder)
            files = lineage_files(manifest, run.store(store_at), others, copies)
        except (InputError, StoreError):
            return None
    trainer = run.trainer()
    if trainer:
        files[TRAINED_BY] = trainer.to_json()
    search = folder.read(FILE) or b""
    if is_won_by(search, manifest):
        files[FILE] = search
    return files


def _keep_in_store(run: UnverifiedRun, store_at: Location | None, file: SignatureFile) -> None:
    """Leave a copy for the runs that continue this one. A manifest does not get to name a URL."""
    if store_at is None and is_url(run.manifest.provenance.store):
        return
    with suppress(InputError, StoreError):  # a signer need not be able to write there
        store, id = run.store(store_at), run.manifest.result.run
        if store.manifest_names(id):
            KeptSignature(id, run.file, file).put(store)
