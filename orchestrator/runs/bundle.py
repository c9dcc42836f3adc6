"""Opening a saved run.

`ManifestFile` finds a manifest's bytes. `UnverifiedRun` has parsed them, and may have been edited.
A `Bundle` is a manifest with the model that it describes.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import fsspec

from orchestrator.errors import DamagedError, InputError, StoreError, is_outage, quoted, read_error
from orchestrator.model import model_checks
from orchestrator.model.recorded import check_recorded
from orchestrator.records.base import sha256
from orchestrator.records.consistency import consistent
from orchestrator.records.cv_manifest import CV_FILE
from orchestrator.records.locations import Location, absolute, is_url, join, parent, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import FILE
from orchestrator.runs.output_folder import MANIFEST as MANIFEST
from orchestrator.runs.output_folder import MODEL as MODEL
from orchestrator.runs.output_folder import TRAINED_BY as TRAINED_BY
from orchestrator.runs.output_folder import Files, read_record
from orchestrator.runs.replacing import replace_files
from orchestrator.runs.signature_files import signatures_on, with_copies
from orchestrator.store.archive import MAX_MANIFEST_BYTES, Archive
from orchestrator.store.folder import Folder
from orchestrator.store.store import MARKER, Store

STORE_IN_ZIP = "store/"
_IN_ZIP = (f".zip/{FILE}", f".zip/{CV_FILE}")


@dataclass(frozen=True)
class ManifestFile:
    """The bytes of a run's or an experiment's manifest, and where they were found."""

    content: bytes
    folder: Folder
    name: str
    held_in: Store | None
    stands_in: bool = False
    """Whether it is the stand-in for a manifest, from a save that has not ended."""

    @property
    def kind(self) -> str | None:
        """The kind of experiment, if it is one's."""
        with suppress(ValueError, AttributeError, RecursionError):
            if b'"search"' in self.content or b'"cv"' in self.content:
                kind = json.loads(self.content).get("kind")
                return str(kind) if kind in ("search", "cv") else None
        return None

    @classmethod
    def at(cls, location: Location) -> "ManifestFile":
        """Read a manifest from its file, the folder that holds it, or an exported zip.

        Like its folder, a search's zip gives the winner's. `x.zip/search.json` is the search's.
        A cross-validation has no winner, so its folder and its zip give cv.json.
        """
        path = absolute(location)
        try:
            return cls._in_place(path)
        except InputError:
            return cls._standing_in(path) or cls._in_place(path)

    @classmethod
    def _standing_in(cls, path: str) -> "ManifestFile | None":
        folder, leaf = Folder(parent(path)), path.rstrip("/").rpartition("/")[2]
        if leaf not in (MANIFEST, FILE):
            folder, leaf = Folder(path), MANIFEST
        try:
            content = None if folder.exists(leaf) else read_record(folder, leaf)
        except StoreError as error:
            if is_outage(error):
                raise
            return None
        return cls(content, folder, join(str(folder), leaf), None, True) if content else None

    @classmethod
    def _in_place(cls, path: str) -> "ManifestFile":
        folder, leaf = Folder(parent(path)), path.rstrip("/").rpartition("/")[2]
        held_in = None
        try:
            if leaf.lower().endswith(".zip"):
                folder, held_in = Archive(path), Archive(path, STORE_IN_ZIP)
                leaf = next(filter(folder.exists, (MANIFEST, CV_FILE)), MANIFEST)
            elif path.lower().endswith(_IN_ZIP) and not folder.exists(leaf):
                folder, held_in = Archive(parent(path)), Archive(parent(path), STORE_IN_ZIP)
            elif Folder(path).exists(MANIFEST):
                folder, leaf = Folder(path), MANIFEST
            elif not leaf.endswith(".json") and Folder(path).exists(CV_FILE):
                folder, leaf = Folder(path), CV_FILE
            name = join(str(folder), leaf)
            if not folder.exists(leaf) or os.path.isdir(join(folder.location, leaf)):
                raise InputError(f"{public(path)}: there is no manifest.")
            with folder.open(leaf) as file:
                content = file.read(MAX_MANIFEST_BYTES + 1)
        except StoreError as error:
            raise read_error(error, str(error)) from None
        if not content and is_url(path):  # a bucket's folder reads as an empty file
            raise InputError(f"{public(path)}: there is no manifest.")
        if len(content) > MAX_MANIFEST_BYTES:
            raise InputError(
                f"{name} is not a manifest: it is over {MAX_MANIFEST_BYTES >> 20} MiB."
            )
        return cls(content, folder, name, held_in)


@dataclass(frozen=True)
class UnverifiedRun:
    """A manifest as it was found, which may have been edited."""

    manifest: Manifest
    folder: Folder | None = None
    name: str = "the manifest"
    held_in: Store | None = None
    """The run's store, if it is known to differ from the one that the manifest records."""
    content: bytes | None = field(default=None, repr=False)
    """The model file, if it has been read."""
    text: bytes | None = field(default=None, repr=False, compare=False)
    """The manifest's file, if it was read from one."""

    @property
    def file(self) -> bytes:
        """The bytes of the manifest, which are what a signature is on."""
        return self.text or self.manifest.to_json()

    @property
    def is_zip(self) -> bool:
        return isinstance(self.held_in, Archive)

    @classmethod
    def at(cls, location: Location) -> "UnverifiedRun":
        file = ManifestFile.at(location)
        manifest = consistent(Manifest.from_json(file.content, file.name), file.name)
        return cls(manifest, file.folder, file.name, file.held_in, text=file.content)

    def store(self, location: Location | None) -> Store:
        """Return the store at `location`, else the one that holds the run, else the nearest."""
        if location is not None:
            return Store.at(location)
        if self.held_in is not None:
            return self.held_in
        return nearest_store(self.manifest.provenance.store, self.folder)

    def lacks_rows(self, store: Store) -> bool:
        """Return whether the run came from a zip, and `store` has no rows for it."""
        return self.is_zip and not store.children("chunks")

    def trainer(self, store: Store | None = None) -> Manifest | None:
        """For a cached run, return the manifest of its training: from beside it, or `store`."""
        digest = self.manifest.provenance.computed_by
        if digest is None:
            return None
        stored = f"runs/{self.manifest.result.run}/{digest}.json"
        for place, name in ((self.folder, TRAINED_BY), (store, stored)):
            with suppress(InputError):
                trainer = Manifest.from_json((place and place.read(name)) or b"", name)
                same_model = trainer.result.model.digest == self.manifest.result.model.digest
                if trainer.digest == digest and trainer.is_sealed and same_model:
                    return trainer
        return None

    def attachments(self, store: Store | None = None) -> dict[str, bytes]:
        """Return the files that go wherever the run goes: its signatures, and who trained it."""
        signatures = signatures_on(self.folder, self.file) if self.folder else []
        files = with_copies(signatures, self.folder)
        if files:  # they hold for these very bytes
            files[MANIFEST] = self.file
        trainer = self.trainer(store)
        if trainer:
            files[TRAINED_BY] = trainer.to_json()
        return files

    def holds_another_model(self) -> bool:
        content = self.content or (self.folder.read(MODEL) if self.folder else None)
        return content is not None and sha256(content) != self.manifest.result.model.sha256

    def model(self, store: Location | None) -> bytes:
        """Return the model file, once it is known to have the recorded hash and to be sound."""
        content, name = self.hashed_model(store)
        model_checks.checked(content, name)
        return content

    def hashed_model(self, store: Location | None) -> tuple[bytes, str]:
        """Read the model file beside the manifest, or else the store's. Return it and its name."""
        expected, name = self.manifest.result.model.sha256, f"The model file of {self.name}"
        content = self.content
        if content is None and self.folder:
            content, name = self.folder.read(MODEL), f"{self.folder}/{MODEL}"
        if content is None:
            try:
                home = self.store(store)
                return home.model(expected), f"models/{expected}.ubj in {home}"
            except DamagedError as error:
                raise DamagedError(f"There is no {MODEL} beside {self.name}, and {error}") from None
        if sha256(content) != expected:
            raise DamagedError(f"{name} is not the model that {self.name} records.")
        return content, name


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    model: bytes
    attachments: tuple[tuple[str, bytes], ...] = field(default=(), repr=False, compare=False)
    reused: bool | None = field(default=None, compare=False)
    """Whether nothing was trained, if the manifest is an earlier invocation's and cannot say."""

    @property
    def cached(self) -> bool:
        if self.reused is not None:
            return self.reused
        return self.manifest.provenance.computed_by is not None

    @property
    def trainer(self) -> Manifest | None:
        """The manifest of the invocation that trained the model, if it is at hand."""
        if self.manifest.provenance.computed_by is None:
            return self.manifest
        text = dict(self.attachments).get(TRAINED_BY)
        return Manifest.from_json(text, TRAINED_BY) if text else None

    @classmethod
    def of(cls, opened: UnverifiedRun, store: Location | None) -> "Bundle":
        if not opened.manifest.is_sealed:
            raise DamagedError(f"{opened.name} was edited: it does not match its own digest.")
        content, name = opened.hashed_model(store)
        check_recorded(opened.manifest.result, content, name)
        return cls(opened.manifest, content).with_files_beside(opened)

    def with_files_beside(self, opened: UnverifiedRun) -> "Bundle":
        # A model can be used though its folder cannot be listed, or its zip has since gone.
        with suppress(StoreError, InputError):
            return self.attach(opened.attachments())
        return self

    @classmethod
    def stored(cls, manifest: Manifest, model: bytes, store: Store) -> "Bundle":
        """Put a run into the store. If it is a cached one, attach the manifest of its training."""
        store.put_run(manifest, model)
        return cls(manifest, model).attach(UnverifiedRun(manifest).attachments(store))

    def attach(self, files: dict[str, bytes]) -> "Bundle":
        return replace(self, attachments=tuple(files.items()))

    def files(self) -> dict[str, bytes]:
        """Return the content of each file."""
        attached = dict(self.attachments)
        text = attached.pop(MANIFEST, None) or self.manifest.to_json()
        return {MODEL: self.model, **attached, MANIFEST: text}

    def in_folder(self) -> Files:
        """Return its files as they replace those of another run."""
        return {TRAINED_BY: None, **self.files()}

    def save(self, out: Location) -> None:
        replace_files(out, self.in_folder())


def nearest_store(written: str, folder: Folder | None) -> Store:
    """Return the recorded store, or one of the same name that was moved along with `folder`."""
    if isinstance(folder, Archive):  # a zip does not get to name a store outside itself
        return Archive(folder.location, STORE_IN_ZIP)
    if not _is_possible_location(written):
        raise InputError(f"The manifest's store {quoted(written)} cannot exist. Say where it is.")
    here = folder.location if folder else "."
    recorded = absolute(written, here)
    leaf = recorded.rstrip("/").rpartition("/")[2]
    nearby = [] if is_url(recorded) else [absolute(leaf, base) for base in (here, parent(here))]
    stores = (place for place in (recorded, *nearby) if Folder(place).exists(MARKER))
    return Store.at(next(stores, recorded))


def _is_possible_location(written: str) -> bool:
    if is_url(written):
        return re.split("://|::", written)[0] in {*fsspec.available_protocols(), *fsspec.registry}
    with suppress(UnicodeError):
        path = os.fsencode(written)
        return b"\0" not in path and len(path) < 4000 and max(map(len, path.split(b"/"))) < 256
    return False
