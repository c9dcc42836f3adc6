"""The signatures that a store keeps, so that they go with the runs that continue the signed one."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.records.base import sha256
from orchestrator.records.manifest import Manifest
from orchestrator.runs.outputs.layout import MANIFEST, parsed
from orchestrator.runs.signature_files import SignatureFile, signature_files
from orchestrator.store.store import Store

SIGNED = "signed"


@dataclass(frozen=True)
class Kept:
    """A signature, with the manifest file that it is on. Each has a folder, which never changes."""

    run: str
    text: bytes
    signature: SignatureFile

    @property
    def folder(self) -> str:
        return f"{SIGNED}/{self.run}/{sha256(self.signature.content)[:16]}"

    def files(self) -> dict[str, bytes]:
        own = {self.signature.name: self.signature.content, MANIFEST: self.text}
        return {f"{self.folder}/{name}": content for name, content in own.items()}

    def put(self, store: Store) -> None:
        for name, content in self.files().items():
            if not store.exists(name):
                store.write(name, content)


def kept_signatures(store: Store, run: str) -> Iterator[Kept]:
    for leaf in filter(str.isalnum, store.children(f"{SIGNED}/{run}")):
        text = store.read(f"{SIGNED}/{run}/{leaf}/{MANIFEST}") or b""
        manifest = parsed(Manifest, text)
        if manifest and manifest.result.run == run:
            files = filter(None, signature_files(store, f"{SIGNED}/{run}/{leaf}/").values())
            yield from (Kept(run, text, file) for file in files if file.names(text))
