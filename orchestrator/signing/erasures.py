"""Signing and verifying the record of an erasure."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.records.base import sha256
from orchestrator.records.erasure import FILE, ErasureRecord
from orchestrator.records.locations import Location, absolute, is_id, parent
from orchestrator.replaying.verify import digest_problems
from orchestrator.results.verdicts import Signature, Verification
from orchestrator.runs.invocation import now
from orchestrator.runs.signature_files import (
    SIGNATURES,
    Predicate,
    SignatureFile,
    signature_files,
    statement,
)
from orchestrator.signing.checking import signatures_in, why_unsigned
from orchestrator.signing.keys import PrivateKey, PublicKey
from orchestrator.store.erased import ERASED, tombstone_of
from orchestrator.store.folder import Folder
from orchestrator.store.store import MARKER, Store


@dataclass(frozen=True)
class ErasureFile:
    record: ErasureRecord
    content: bytes
    folder: Folder

    @classmethod
    def at(cls, location: object) -> "ErasureFile | None":
        """Open a record by its file or its folder. Return None for anything else."""
        if not isinstance(location, str | os.PathLike) or is_id(location):
            return None
        path = absolute(location).rstrip("/")
        is_file = path.endswith(f"/{FILE}")
        folder = Folder(parent(path) if is_file else path)
        try:
            if not (is_file or folder.exists(FILE)):
                return None
        except StoreError:  # opening it as a run says what is wrong
            return None
        content = folder.read(FILE)
        if content is None:
            raise InputError(f"{folder}/{FILE}: there is no such file.")
        return cls(ErasureRecord.from_json(content, f"{folder}/{FILE}"), content, folder)

    def sign(self, key: PrivateKey, signer: str) -> Signature:
        digest = self.record.digest
        if not self.record.is_sealed:
            raise DamagedError(f"{self.folder}/{FILE} was edited, so it is not signed.")
        predicate = Predicate(manifest=digest, signer=signer, signed=now())
        envelope = key.envelope(statement({FILE: sha256(self.content)}, predicate))
        name = f"{SIGNATURES}/{digest[:16]}-{key.public.id[:16]}.dsse.json"
        self.folder.write(name, envelope)
        return next(signatures_in(SignatureFile.parse(name, envelope), [key.public]))

    def verify(
        self, expect: str | None, keys: Sequence[PublicKey], store_at: Location | None, rows: bool
    ) -> Verification:
        """Check the record and its signatures, and with `rows` that its store still lacks them."""
        digest = self.record.digest
        problems = digest_problems(digest, expect)
        if not self.record.is_sealed:
            problems.append(f"{FILE} was edited: it does not match its own digest.")
        by_name = signature_files(self.folder)
        files = list(filter(None, by_name.values()))
        on_it = [file for file in files if file.names(self.content)]
        unread = [name for name, file in by_name.items() if file is None]
        for key in keys:
            if not any(map(key.signed, on_it)):
                problems.append(
                    f"signature: {why_unsigned(key, files, self.content, digest, unread)}."
                )
        gaps = ["whose rows they were, which the record does not say"]
        if not (keys or expect):
            gaps.append("who wrote the record, which verify shows with --key or --expect")
        store = Store.at(store_at or parent(parent(self.folder.location))) if rows else None
        if store and store.exists(MARKER):
            problems += self._still_in(store)
        elif store and store_at:
            raise InputError(f"There is no store at {store}.")
        else:
            gaps.append("whether the store still lacks the rows")
        signatures = [signature for file in on_it for signature in signatures_in(file, keys)]
        return Verification(not problems, digest, "", 0, problems, gaps, signatures)

    def _still_in(self, store: Store) -> Iterator[str]:
        for replaced in self.record.result.datasets:
            if store.exists(f"datasets/{replaced.dataset}.json"):
                yield f"Dataset {replaced.dataset} is in {store} again."
        marked = {leaf.removesuffix(".json") for leaf in store.children(ERASED)}
        for id in sorted(marked.intersection(store.children("chunks"))):
            tombstone = tombstone_of(store, id)
            if tombstone and tombstone.erasure == self.record.digest:
                yield f"Chunk {id} is in {store} again."
