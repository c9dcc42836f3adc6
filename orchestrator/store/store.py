"""The store: datasets, bins, models and finished runs, each named by a hash."""

import fnmatch
import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.records.base import canonical_json, sha256
from orchestrator.records.lineage import Origin
from orchestrator.records.locations import Location, absolute, is_url
from orchestrator.records.manifest import Inputs, Manifest, Result
from orchestrator.records.schema import Bins, Dataset
from orchestrator.released import SPILL_FOLDER
from orchestrator.store import access, run_claims
from orchestrator.store.erased import ERASED, ERASURES, refuse_erased
from orchestrator.store.folder import Folder

DEFAULT_STORE = ".orchestrator"
FORMAT = 1
_INPUTS = "inputs.json"
MARKER = "store.json"
_GITIGNORE = ".gitignore"
_HEADING = "# Written by orchestrator: a store holds rows, which do not belong in git.\n"
_ID = "[0-9a-f]" * 64
_TOKEN = "[0-9a-f]" * 32
COLLECTED = {
    "memos": [f"{_ID}.json"],
    "ids": [f"{_ID}.{_ID}"],
    "datasets": [f"{_ID}.json"],
    "origins": [f"{_ID}.json"],
    "checkpoints": [_ID],
    "models": [f"{_ID}.ubj"],
    "bins": [f"{_ID}.json"],
    "chunks": [_ID],
    "tmp": [f"{_TOKEN}.spill", SPILL_FOLDER],
}
"""Shell patterns for our names in each folder that gc clears, in the order that it does.

Datasets come before chunks, so that a dataset that is there has all its chunks.
"""
_NAMES = COLLECTED | {
    "runs": [_ID, f"{_ID}.*"],
    "signed": [_ID],
    ERASED: [f"{_ID}.json"],
    ERASURES: [_ID],
}
"""The names that are ours in a store's folder, which it may share with a user's files."""
_DRAFT = f".*.{'[0-9a-f]' * 16}.partial"


@dataclass(frozen=True)
class Store(Folder):
    @classmethod
    def at(cls, location: Location) -> "Store":
        """Open a store for reading. Nothing is written, and it need not exist."""
        store = cls(absolute(location))
        marker = store.read(MARKER)
        if marker is not None:
            try:
                newer = json.loads(marker)["format"] > FORMAT
            except (ValueError, KeyError, TypeError):
                raise DamagedError(f"{store}/{MARKER} is damaged.") from None
            if newer:
                raise InputError(
                    f"The store {store} is from a later release. Upgrade orchestrator."
                )
        return store

    @classmethod
    def prepare(cls, location: Location) -> "Store":
        """Open a store for writing, and create it if need be."""
        store = cls.at(location)
        if not store.exists(MARKER):
            store.write(MARKER, canonical_json({"format": FORMAT}))
        store._hide_from_git()
        return store

    def _if_denied(self) -> str:
        return (
            " A store is for its owner alone, unless its folder was made for a team. Ask the owner "
            "to export a zip or to share it (chgrp -R, chmod -R g+rwX), or give another store."
        )

    def _make_way(
        self, path: str, private: bool, like_old: bool
    ) -> tuple[str, Callable[[str], int]]:
        """Make the store if it is absent. Its folder's mode decides who may use what is in it."""
        root = self._root
        if not os.path.isdir(root):
            os.makedirs(os.path.dirname(root), exist_ok=True)
            with suppress(FileExistsError):
                os.mkdir(root, 0o700)
                self._hide_from_git()
        status = os.stat(root)
        access.make_folders_in_store(os.path.dirname(path), root, status)
        return path, lambda draft: access.open_in_store(draft, status)

    @property
    def _root(self) -> str:
        with self._at("", "write") as (_, root):
            return root

    def _hide_from_git(self) -> None:
        """Have git ignore what we write, and nothing of a user's. No .gitignore is replaced."""
        if is_url(self.location) and not self.location.startswith("file:"):
            return
        with suppress(StoreError):  # where we may not write, we add no rows either
            if not (self.read(_GITIGNORE) or b"").startswith(_HEADING.encode()):
                for name, text in _gitignores(self.children("")).items():
                    if not self.exists(name):
                        self.write(name, text.encode())

    def put_dataset(self, dataset: Dataset) -> None:
        self.write(f"datasets/{dataset.id}.json", canonical_json(dataset.plain()))

    def dataset(self, id: str) -> Dataset:
        content = self.read(f"datasets/{id}.json")
        if content is None:
            refuse_erased(self, [id])
            raise InputError(f"The store {self} has no dataset {id}.")
        with suppress(ValueError):
            dataset = Dataset.model_validate_json(content)
            if dataset.id == id and dataset.matches_its_id:
                return dataset
        raise DamagedError(f"Dataset {id} in {self} is damaged: it does not match its hash.")

    def link_ids(self, scored: Dataset, with_ids: Dataset) -> None:
        """Note that a validation or holdout table, which has no ids, has the rows of `with_ids`."""
        self.write(f"ids/{scored.id}.{with_ids.id}", b"")

    def id_links(self) -> list[tuple[str, str]]:
        """Return the ids of each pair of datasets that `link_ids` was given."""
        return [(leaf[:64], leaf[65:]) for leaf in matching(self.children("ids"), COLLECTED["ids"])]

    def with_ids(self, scored: Dataset) -> list[Dataset]:
        """Return the tables that have the same rows as a scored one, with their ids."""
        found = []
        for id in (other for own, other in self.id_links() if own == scored.id):
            with suppress(InputError):
                found.append(self.dataset(id))
        return found

    def put_origin(self, dataset: Dataset, origin: Origin) -> None:
        self.write(f"origins/{dataset.id}.json", canonical_json(origin.plain()))

    def origin(self, dataset: Dataset) -> Origin | None:
        """Return how a dataset came into the store, if that was recorded."""
        return self.read_record(f"origins/{dataset.id}.json", Origin)

    def lists_chunks_of(self, dataset: Dataset) -> bool:
        """Return whether each chunk has a folder. `missing_chunks` looks for their files too."""
        return {ref.id for ref in dataset.chunks} <= set(self.children("chunks"))

    def put_bins(self, bins: Bins) -> None:
        self.write(f"bins/{bins.id}.json", canonical_json(bins.plain()))

    def bins(self, id: str) -> Bins:
        with suppress(ValueError, TypeError):
            return Bins.model_validate_json(self._checked(f"bins/{id}.json", id))
        raise DamagedError(f"bins/{id}.json in {self} is damaged: it holds no bins.")

    def model(self, file_sha256: str) -> bytes:
        return self._checked(f"models/{file_sha256}.ubj", file_sha256)

    def _checked(self, name: str, expected: str) -> bytes:
        content = self.read(name)
        if content is None:
            refuse_erased(self, [expected])
            raise DamagedError(f"{name} in {self} is missing.")
        if sha256(content) != expected:
            raise DamagedError(f"{name} in {self} is damaged: it does not match its hash.")
        return content

    def begin_run(self, inputs: Inputs) -> None:
        """Record a run's inputs, so that the store keeps what the run needs to resume."""
        self.write(f"runs/{inputs.run_id}/{_INPUTS}", canonical_json(inputs.plain()))

    def runs(self) -> list[str]:
        return [name for name in self.children("runs") if re.fullmatch("[0-9a-f]{64}", name)]

    def inputs(self, run: str) -> Inputs | None:
        """Return the inputs that a run, finished or not, was begun with."""
        inputs = self.read_record(f"runs/{run}/{_INPUTS}", Inputs)
        with suppress(ValueError):  # edited inputs may have no canonical form
            return inputs if inputs and inputs.run_id == run else None
        return None

    def put_run(self, manifest: Manifest, model: bytes) -> None:
        """Record one invocation. The manifest goes last: with it, the run is finished."""
        run = manifest.result.run
        self.write(f"models/{manifest.result.model.sha256}.ubj", model)
        run_claims.note_claim(self, run, manifest.digest)
        self.write(f"runs/{run}/{manifest.digest}.json", manifest.to_json())
        run_claims.drop_begun(self, run)

    def drop_unclaimed(self, run: str) -> None:
        """Remove the record that a run was begun, unless it has a manifest or a user at work."""
        notes = run_claims.notes_by_run(self)[run]
        if not (self.manifest_names(run) or any(name.endswith(".begun") for name in notes)):
            self.remove(f"runs/{run}/{_INPUTS}")
            self.remove_if_empty(f"runs/{run}")

    def manifest_names(self, run: str) -> list[str]:
        return [name for name in self.children(f"runs/{run}") if name != _INPUTS]

    def manifests(self, run: str) -> list[Manifest]:
        """Return the sound manifests of a run, oldest first."""
        sound = []
        for name in self.manifest_names(run):
            with suppress(InputError):
                manifest = Manifest.from_json(self.read(f"runs/{run}/{name}") or b"", name)
                if manifest.is_sealed and manifest.result.run == run:
                    sound.append(manifest)
        return sorted(sound, key=lambda manifest: manifest.provenance.finished)

    def finished(
        self,
        run: str,
        *,
        or_elsewhere: bool = False,
        check: Callable[[Result, bytes, str], object] | None = None,
    ) -> tuple[Manifest, bytes] | None:
        """Return the manifest and model of the invocation that computed a run, if both are sound.

        `or_elsewhere` also takes a run that was brought in as a parent, which nothing has checked.
        `check` may refuse a model whose hash is right.
        """
        for manifest in sorted(self.manifests(run), key=lambda m: bool(m.provenance.computed_by)):
            if or_elsewhere or manifest.provenance.computed_by is None:
                with suppress(DamagedError):
                    model = self.model(manifest.result.model.sha256)
                    if check:
                        check(manifest.result, model, f"The model of run {run[:12]} in {self}")
                    return manifest, model
        return None


def matching(names: list[str], patterns: list[str]) -> list[str]:
    return sorted(name for pattern in patterns for name in fnmatch.filter(names, pattern))


def _gitignores(present: Iterable[str]) -> dict[str, str]:
    """Return the .gitignore files, by name, for a store whose folder holds the names `present`.

    Beside a user's files, the top folder's .gitignore is the user's to write. Leases then get
    none, as workers tell one store from another by the names in that folder.
    """
    if set(present) <= {MARKER, "leases", *_NAMES}:
        inner = [f"{folder}/{name}" for folder, names in _NAMES.items() for name in names]
        return {_GITIGNORE: _ignoring([MARKER, f"leases/{_TOKEN}.*", *inner])}
    return {f"{folder}/{_GITIGNORE}": _ignoring(names) for folder, names in _NAMES.items()}


def _ignoring(names: list[str]) -> str:
    return _HEADING + "".join(f"/{name}\n" for name in (_GITIGNORE, *names)) + f"{_DRAFT}\n"
