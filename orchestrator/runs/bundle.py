"""A bundle: manifest.json and model.ubj, side by side in a folder."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.records.base import sha256
from orchestrator.records.locations import Location, absolute, is_url, join, parent, public
from orchestrator.records.manifest import Manifest
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder
from orchestrator.store.store import MARKER, Store

MANIFEST, MODEL = "manifest.json", "model.ubj"
STORE_IN_ZIP = "store/"
MAX_MANIFEST_BYTES = 2**28


@dataclass(frozen=True)
class Found:
    """The bytes of a run's or a search's manifest, and where they were found."""

    content: bytes
    folder: Folder
    name: str
    held_in: Store | None

    @property
    def is_search(self) -> bool:
        with suppress(ValueError, AttributeError, RecursionError):
            return b'"search"' in self.content and json.loads(self.content).get("kind") == "search"
        return False

    @classmethod
    def at(cls, location: Location) -> "Found":
        """Read a manifest from its file, the folder that holds it, or an exported zip."""
        path = absolute(location)
        folder, leaf = Folder(parent(path)), path.rstrip("/").rpartition("/")[2]
        held_in = None
        try:
            if leaf.lower().endswith(".zip"):
                folder, leaf, held_in = Archive(path), MANIFEST, Archive(path, STORE_IN_ZIP)
            elif Folder(path).exists(MANIFEST):
                folder, leaf = Folder(path), MANIFEST
            name = join(str(folder), leaf)
            if not folder.exists(leaf) or os.path.isdir(join(folder.location, leaf)):
                raise InputError(f"{public(path)}: there is no manifest.")
            with folder.open(leaf) as file:
                content = file.read(MAX_MANIFEST_BYTES + 1)
        except StoreError as error:
            raise InputError(str(error)) from None
        if len(content) > MAX_MANIFEST_BYTES:
            raise InputError(
                f"{name} is not a manifest: it is over {MAX_MANIFEST_BYTES >> 20} MiB."
            )
        return cls(content, folder, name, held_in)


@dataclass(frozen=True)
class Opened:
    """A manifest as it was found, which may have been edited."""

    manifest: Manifest
    folder: Folder | None = None
    name: str = "the manifest"
    held_in: Store | None = None
    """The run's store, if it is known to differ from the one that the manifest records."""
    content: bytes | None = field(default=None, repr=False)
    """The model file, if it has been read and checked."""

    @property
    def is_zip(self) -> bool:
        return isinstance(self.held_in, Archive)

    @classmethod
    def at(cls, location: Location) -> "Opened":
        found = Found.at(location)
        manifest = Manifest.from_json(found.content, found.name)
        return cls(manifest, found.folder, found.name, found.held_in)

    def store(self, given: Location | None) -> Store:
        """Return the store that is given, else the one that holds the run, else the nearest."""
        if given is not None:
            return Store.at(given)
        if self.held_in is not None:
            return self.held_in
        return nearest_store(self.manifest.provenance.store, self.folder)

    def lacks_rows(self, store: Store) -> bool:
        """Return whether the run came from a zip, and `store` has no rows for it."""
        return self.is_zip and not store.children("chunks")

    def holds_another_model(self) -> bool:
        content = self.content or (self.folder.read(MODEL) if self.folder else None)
        return content is not None and sha256(content) != self.manifest.result.model.sha256

    def model(self, store: Location | None) -> bytes:
        """Read the model file beside the manifest, or else the store's, and check its hash."""
        if self.content is not None:
            return self.content
        expected = self.manifest.result.model.sha256
        content = self.folder.read(MODEL) if self.folder else None
        if content is None:
            try:
                return self.store(store).model(expected)
            except DamagedError as error:
                raise DamagedError(f"There is no {MODEL} beside {self.name}, and {error}") from None
        if sha256(content) != expected:
            raise DamagedError(f"{self.folder}/{MODEL} is not the model that {self.name} records.")
        return content


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    model: bytes

    @classmethod
    def of(cls, opened: Opened, store: Location | None) -> "Bundle":
        if not opened.manifest.is_sealed:
            raise DamagedError(f"{opened.name} was edited: it does not match its own digest.")
        return cls(opened.manifest, opened.model(store))

    def save(self, out: Location) -> None:
        folder = Folder(absolute(out))
        folder.write(MODEL, self.model)
        folder.write(MANIFEST, self.manifest.to_json())


def nearest_store(written: str, folder: Folder | None) -> Store:
    """Return the recorded store, or one of the same name that was moved along with `folder`."""
    here = folder.location if folder else "."
    recorded = absolute(written, here)
    leaf = recorded.rstrip("/").rpartition("/")[2]
    nearby = [] if is_url(recorded) else [absolute(leaf, base) for base in (here, parent(here))]
    found = (place for place in (recorded, *nearby) if Folder(place).exists(MARKER))
    return Store.at(next(found, recorded))


def check_out(out: Location | None) -> None:
    """Refuse an output folder that cannot be written, before the work rather than after it."""
    if out is None or is_url(path := absolute(out)):
        return
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise InputError(f"The output needs a folder, but {path} is a file.")
    if not os.access(path, os.W_OK):
        raise StoreError(f"Cannot write to {path}: permission denied.")
