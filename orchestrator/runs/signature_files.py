"""The signature files beside a manifest. Reading them needs no key, and proves nothing."""

import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from orchestrator.errors import DamagedError, StoreError, is_outage
from orchestrator.records.base import Digest, canonical_json, sha256
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder

SIGNATURES = "signatures"
COPIES = "signed-files"
"""In a folder, the store's files that a signature lists, each under its hash."""
PAYLOAD_TYPE = "application/vnd.in-toto+json"
_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "urn:orchestrator:manifest:v1"
_MAX_BYTES = 2**20

_Base64 = Annotated[bytes, BeforeValidator(lambda text: b64decode(str(text), b"-_", validate=True))]
"""DSSE allows both alphabets."""


class Predicate(BaseModel):
    """What a signer says of the files, besides their hashes."""

    manifest: Digest
    signer: str
    signed: str
    files: dict[str, Digest] | None = None
    """The hashes of the zip's members that do not follow from the manifest, if they were known."""


class _Subject(BaseModel):
    digest: dict[str, str]


class _Statement(BaseModel):
    type: str = Field(alias="_type")
    subject: list[_Subject]
    predicateType: str
    predicate: Predicate


class _Signature(BaseModel):
    keyid: str | None = None
    sig: _Base64


class _Envelope(BaseModel):
    payloadType: Literal["application/vnd.in-toto+json"]
    payload: _Base64
    signatures: Annotated[list[_Signature], Field(min_length=1, max_length=100)]


@dataclass(frozen=True)
class SignatureFile:
    name: str
    """Its path from the manifest's folder."""
    content: bytes
    payload: bytes
    signatures: tuple[tuple[str, bytes], ...]
    """Each signature of the payload, after the id of its key. That is a hint, and may be empty."""
    subjects: frozenset[str | None]
    predicate: Predicate

    @classmethod
    def parse(cls, name: str, content: bytes) -> "SignatureFile":
        envelope = _Envelope.model_validate_json(content)
        signed = _Statement.model_validate_json(envelope.payload)
        if (signed.type, signed.predicateType) != (_STATEMENT_TYPE, _PREDICATE_TYPE):
            raise ValueError("it is a statement of another kind")
        signatures = tuple((entry.keyid or "", entry.sig) for entry in envelope.signatures)
        subjects = frozenset(subject.digest.get("sha256") for subject in signed.subject)
        return cls(name, content, envelope.payload, signatures, subjects, signed.predicate)

    def names(self, file: bytes) -> bool:
        """Return whether the statement is about a file with exactly these bytes."""
        return sha256(file) in self.subjects


def statement(hashes: Mapping[str, str], predicate: Predicate) -> bytes:
    """Return the in-toto statement on some files, which are given by name and SHA-256."""
    subject = [{"name": name, "digest": {"sha256": digest}} for name, digest in hashes.items()]
    about = {"predicateType": _PREDICATE_TYPE, "predicate": predicate.model_dump(exclude_none=True)}
    return canonical_json({"_type": _STATEMENT_TYPE, "subject": subject, **about})


def signature_files(folder: Folder | None, place: str = "") -> dict[str, SignatureFile | None]:
    """Return the folder's signature files by name, with None for any that cannot be read.

    `place` is the manifest's path inside the folder, with its slash.
    """
    if folder is None:
        return {}
    leaves = filter(re.compile(r"[\w.-]+\.json").fullmatch, folder.children(place + SIGNATURES))
    names = [f"{SIGNATURES}/{leaf}" for leaf in leaves]
    return {name: _read(folder, place, name) for name in names}


def _read(folder: Folder, place: str, name: str) -> SignatureFile | None:
    try:
        with folder.open(place + name) as file:
            content = file.read(_MAX_BYTES + 1)
        return SignatureFile.parse(name, content) if len(content) <= _MAX_BYTES else None
    except (ValueError, DamagedError, StoreError) as error:
        if is_outage(error):  # that is no verdict on the signature
            raise
        return None


def signatures_on(folder: Folder | None, *manifests: bytes, place: str = "") -> list[SignatureFile]:
    """Return the folder's signatures that are about any of these manifest files."""
    files = signature_files(folder, place).values()
    return [file for file in files if file and any(map(file.names, manifests))]


def with_copies(signatures: Iterable[SignatureFile], folder: Folder | None) -> dict[str, bytes]:
    """Return signatures and the copies of what they list. A zip has those files in their places."""
    files = {}
    for signature in signatures:
        for name, digest in (signature.predicate.files or {}).items():
            copy = f"{COPIES}/{digest}"
            if folder and "/" in name:
                content = folder.read(name if isinstance(folder, Archive) else copy)
                if content is not None and sha256(content) == digest:
                    files[copy] = content
        files[signature.name] = signature.content
    return files
