"""Opening a saved search, with the manifests of its trials."""

from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.records.consistency import consistent
from orchestrator.records.locations import Location, join
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.runs.bundle import MANIFEST, ManifestFile, UnverifiedRun, nearest_store
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store


@dataclass(frozen=True)
class UnverifiedSearch:
    manifest: SearchManifest
    trials: list[UnverifiedRun | None]
    folder: Folder | None = None
    text: bytes | None = None
    """The search's file, if it was read from one."""

    @property
    def file(self) -> bytes:
        return self.text or self.manifest.to_json()

    @classmethod
    def of(cls, found: ManifestFile, store_at: Location | None) -> "UnverifiedSearch":
        """Open a search, with each trial's manifest from beside it, or else from the store."""
        manifest = SearchManifest.from_json(found.content, found.name)
        result, digests = manifest.result, manifest.provenance.manifests
        finished = [trial.run is not None for trial in result.trials]
        whole = finished == [digest is not None for digest in digests]
        if not (whole and any(finished[result.best : result.best + 1]) and result.search.metric):
            raise InputError(f"{found.name} cannot be used: its trials contradict each other.")

        def home() -> Store:
            recorded = manifest.provenance.store
            return Store.at(store_at) if store_at else nearest_store(recorded, found.folder)

        store = None
        with suppress(StoreError):  # what lies beside the search can be read without it
            store = home()

        def opened(number: int, run: str | None, digest: str | None) -> UnverifiedRun | None:
            if run is None:
                return None
            if found.folder.exists(f"trials/{number}/{MANIFEST}"):
                beside = UnverifiedRun.at(join(found.folder.location, f"trials/{number}"))
                if beside.manifest.digest == digest or not found.stands_in:
                    return replace(beside, held_in=store)
            if (content := (store or home()).read(name := f"runs/{run}/{digest}.json")) is None:
                raise DamagedError(f"Trial {number} is neither beside {found.name} nor in {store}.")
            stored = consistent(Manifest.from_json(content, name), name)
            return UnverifiedRun(stored, name=f"trial {number}", held_in=store)

        trials = [opened(at, trial.run, digests[at]) for at, trial in enumerate(result.trials)]
        return cls(manifest, trials, found.folder, found.content)

    @property
    def winner(self) -> UnverifiedRun:
        winner = self.trials[self.manifest.result.best]
        assert winner is not None
        return winner
