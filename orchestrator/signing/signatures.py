"""Checking the signatures of a saved run or search."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.errors import InputError, StoreError
from orchestrator.records.base import sha256
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import ChunkRef
from orchestrator.results.verification import Signature, Verification
from orchestrator.runs.bundle import MANIFEST, STORE_IN_ZIP, UnverifiedRun
from orchestrator.runs.export import REQUIREMENTS
from orchestrator.runs.kept_signatures import SIGNED, kept_signatures
from orchestrator.runs.searches import UnverifiedSearch
from orchestrator.runs.signature_files import SignatureFile, signature_files
from orchestrator.signing.keys import PublicKey
from orchestrator.signing.zip_contents import check_zip
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder

_UNVOUCHED = "whether its author wrote this manifest, which verify shows with --key or --expect"


def with_signatures(
    found: Verification,
    recorded: "UnverifiedRun | UnverifiedSearch",
    keys: Sequence[PublicKey],
    known: bool,
    read: Collection[ChunkRef] | None,
) -> Verification:
    """Add the signatures on a manifest to its verdict. Each key must have made one.

    `known` says that the manifest's digest was compared with one that the user trusts. `read` are
    the chunks in its zip that the verdict has checked, or None if the rows are to be left out.
    """
    folder, text = recorded.folder, recorded.file
    run = recorded if isinstance(recorded, UnverifiedRun) else recorded.winner
    keys, gaps = list({key.id: key for key in keys}.values()), [] if keys or known else [_UNVOUCHED]
    try:
        by_name = signature_files(folder)
    except StoreError:
        if keys:
            raise
        by_name, gaps = {}, [*gaps, "any signatures, since their folder cannot be listed"]
    files = list(filter(None, by_name.values()))
    own = [file for file in files if file.names(text)]
    unread = [name for name, file in by_name.items() if file is None]
    signatures = [each for file in own for each in listed(file, keys)]
    problems = []
    for key in keys:
        if not (sound := list(filter(key.signed, own))):
            problems.append(f"signature: {_why_not(key, files, text, found.manifest, unread)}.")
        elif isinstance(folder, Archive):
            checks = (check_zip(folder, f.subjects, f.predicate.files, read) for f in sound)
            best = min(checks, key=lambda check: (len(check.problems), len(check.gaps)))
            problems += best.problems
            gaps += [f"{what}, which the signature does not cover" for what in best.gaps]
        else:
            gaps += _outside_a_folders_signature(run, folder)
    if isinstance(folder, Archive) and known and not keys:
        check = check_zip(folder, {sha256(text), sha256(folder.read(MANIFEST) or b"")}, None, read)
        problems += check.problems
        gaps += [f"{what}, which the digest does not cover" for what in check.gaps]
    if isinstance(folder, Archive):
        signatures += _of_parents(run.manifest, Archive(folder.location, STORE_IN_ZIP), keys)
    if unread:
        gaps.append(f"{len(unread)} signature file(s) that cannot be read")
    given = {key.id for key in keys}
    if unverified := sum(each.key not in given for each in signatures):
        gaps.append(f"{unverified} signature(s) whose key was not given")
    return replace(
        found,
        ok=found.ok and not problems,
        problems=list(dict.fromkeys(problems + found.problems)),
        not_checked=found.not_checked + list(dict.fromkeys(gaps)),
        signatures=signatures,
    )


def listed(file: SignatureFile, keys: Sequence[PublicKey]) -> Iterator[Signature]:
    """Yield a file's signatures. One that a given key made has its id, and any other its hint."""
    for hint, signature in file.signatures:
        id = next((key.id for key in keys if key.made(signature, file)), None)
        said = file.predicate
        yield Signature(id or hint, said.signer, said.signed, id is not None, file.name)


def _of_parents(manifest: Manifest, store: Archive, keys: Sequence[PublicKey]) -> list[Signature]:
    found = []
    with suppress(InputError):  # the verdict says what is wrong with the parents
        for run in store.children(SIGNED) if manifest.result.inputs.parent else ():
            for kept in kept_signatures(store, run):
                name = f"{STORE_IN_ZIP}{kept.folder}/{kept.signature.name}"
                found += [replace(s, file=name, parent=run) for s in listed(kept.signature, keys)]
    return found


def _outside_a_folders_signature(run: UnverifiedRun, folder: Folder | None) -> Iterator[str]:
    if run.manifest.result.inputs.parent:
        yield "the record of what it continues, besides the trees, which is checked only in a zip"
    if folder and folder.exists(REQUIREMENTS):
        yield f"{REQUIREMENTS} and any other files in the folder, which are checked only in a zip"


def _why_not(
    key: PublicKey, files: list[SignatureFile], text: bytes, digest: str, unread: list[str]
) -> str:
    who, own = f"{key.path} (key {key.id[:12]})", list(filter(key.signed, files))
    for file in files:
        if file not in own and key.id in dict(file.signatures):
            return f"{file.name} was edited, or was not made with {who}"
    if any(file.predicate.manifest == digest for file in own):
        return f"the manifest's file has changed since it was signed with {who}"
    for file in own:
        return f"{who} signed manifest {file.predicate.manifest[:12]}, and this is {digest[:12]}"
    others = len({id or sig for file in files if file.names(text) for id, sig in file.signatures})
    rest = f", but {others} by other key(s)" if others else ""
    return f"there is none by {who}{rest}" + "".join(f"; {n} cannot be read" for n in unread[:3])
