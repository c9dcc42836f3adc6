"""Adding a signature to a saved run or search, and checking those that it has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.errors import StoreError
from orchestrator.results.verification import Signature, Verification
from orchestrator.runs.lineage.invocation import now
from orchestrator.runs.signing.envelopes import (
    SIGNATURES,
    Predicate,
    SignatureFile,
    signature_files,
    statement,
)
from orchestrator.runs.signing.keys import PrivateKey, PublicKey
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder

_UNVOUCHED = "whether its author wrote this manifest, which verify shows with --key or --expect"


def sign(
    folder: Folder, hashes: Mapping[str, str], digest: str, key: PrivateKey, signer: str
) -> Signature:
    """Sign the files in `hashes`, for the manifest with this digest. A repeat changes nothing.

    Each key has a file of its own, so that no signer rewrites another's.
    """
    name = f"{SIGNATURES}/{digest[:16]}-{key.public.id[:16]}.dsse.json"
    file = signature_files(folder).get(name)
    same = file and file.subjects == set(hashes.values()) and file.predicate.signer == signer
    if not (file and same and key.public.signed(file)):
        predicate = Predicate(manifest=digest, signer=signer, signed=now())
        file = SignatureFile.parse(name, key.envelope(statement(hashes, predicate)))
        (folder.add if isinstance(folder, Archive) else folder.write)(name, file.content)
    return _signature(file, key.public.id, True)


def with_signatures(
    found: Verification, folder: Folder | None, text: bytes, keys: Sequence[PublicKey], known: bool
) -> Verification:
    """Add the signatures on the manifest file `text` to a verdict. Each key must have made one.

    `known` says that the manifest's digest was compared with one that the user trusts.
    """
    by_id, gaps = {key.id: key for key in keys}, [] if keys or known else [_UNVOUCHED]
    try:
        by_name = signature_files(folder)
    except StoreError:
        if keys:
            raise
        by_name, gaps = {}, [*gaps, "any signatures, since their folder cannot be listed"]
    files = list(filter(None, by_name.values()))
    signatures = [
        _signature(file, id, id in by_id and by_id[id].signed(file))
        for file in files
        if file.names(text)
        for id in file.signatures
    ]
    verified = {each.key for each in signatures if each.verified}
    unread = [name for name, file in by_name.items() if file is None]
    problems = [
        f"signature: {_why_not(key, files, text, found.manifest, unread)}."
        for key in by_id.values()
        if key.id not in verified
    ]
    gaps += [f"{len(unread)} signature file(s) that cannot be read"] * bool(unread)
    if unverified := sum(each.key not in by_id for each in signatures):
        gaps.append(f"{unverified} signature(s) whose key was not given")
    return replace(
        found,
        ok=found.ok and not problems,
        problems=problems + found.problems,
        not_checked=found.not_checked + gaps,
        signatures=signatures,
    )


def _signature(file: SignatureFile, key: str, verified: bool) -> Signature:
    return Signature(key, file.predicate.signer, file.predicate.signed, verified, file.name)


def _why_not(
    key: PublicKey, files: list[SignatureFile], text: bytes, digest: str, unread: list[str]
) -> str:
    who, own = f"{key.path} (key {key.id[:12]})", [f for f in files if key.id in f.signatures]
    for file in (file for file in own if not key.signed(file)):
        return f"{file.name} was edited, or was not made with {who}"
    if any(file.predicate.manifest == digest for file in own):
        return f"the manifest's file has changed since it was signed with {who}"
    for file in own:
        return f"{who} signed manifest {file.predicate.manifest[:12]}, and this is {digest[:12]}"
    others = len({id for file in files if file.names(text) for id in file.signatures})
    rest = f", but {others} by other key(s)" if others else ""
    return f"there is none by {who}{rest}" + "".join(f"; {n} cannot be read" for n in unread[:3])
