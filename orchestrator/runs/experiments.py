"""Opening a saved search or cross-validation, with the manifests of its runs."""

from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.records.consistency import consistent
from orchestrator.records.cv_manifest import CvManifest
from orchestrator.records.locations import Location, join
from orchestrator.records.manifest import Manifest
from orchestrator.records.parts import Part
from orchestrator.records.search_manifest import SearchManifest
from orchestrator.runs.bundle import MANIFEST, ManifestFile, UnverifiedRun, nearest_store
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store

Experiment = SearchManifest | CvManifest


@dataclass(frozen=True)
class UnverifiedExperiment:
    """An experiment's manifest as it was found, with those of its runs."""

    manifest: Experiment
    runs: dict[Part, UnverifiedRun]
    """A trial that diverged has none."""
    folder: Folder | None = None
    text: bytes | None = None
    """The experiment's file, if it was read from one."""

    @property
    def file(self) -> bytes:
        return self.text or self.manifest.to_json()

    @property
    def lead(self) -> UnverifiedRun:
        """The run that a search's folder stands for, or a cross-validation's last fold."""
        return self.runs[self.manifest.result.lead]

    @property
    def chosen(self) -> list[UnverifiedRun]:
        """The winner of a search, or the folds of the winner or of a cross-validation."""
        return [self.runs[part] for part in self.manifest.result.chosen]

    @classmethod
    def of(cls, file: ManifestFile, store_at: Location | None) -> "UnverifiedExperiment":
        """Open an experiment, with each run's manifest from beside it, or else from the store."""
        kind = CvManifest if file.kind == "cv" else SearchManifest
        manifest = kind.from_json(file.content, file.name)
        if not _is_whole(manifest):
            what = "folds" if kind is CvManifest else "trials"
            raise InputError(f"{file.name} cannot be used: its {what} contradict each other.")

        def home() -> Store:
            recorded = manifest.provenance.store
            return Store.at(store_at) if store_at else nearest_store(recorded, file.folder)

        store = None
        with suppress(StoreError):  # what lies beside the experiment can be read without it
            store = home()

        def open_run(part: Part, run: str, digest: str) -> UnverifiedRun:
            if file.folder.exists(f"{part.folder}/{MANIFEST}"):
                beside = UnverifiedRun.at(join(file.folder.location, part.folder))
                if beside.manifest.digest == digest or not file.stands_in:
                    return replace(beside, held_in=store)
            name = f"runs/{run}/{digest}.json"
            content = (store or home()).read(name)
            if content is None:
                missing = str(part).capitalize()
                raise DamagedError(f"{missing} is neither beside {file.name} nor in {store}.")
            stored = consistent(Manifest.from_json(content, name), name)
            return UnverifiedRun(stored, name=str(part), held_in=store)

        runs = {part: open_run(part, *names) for part, names in named_runs(manifest).items()}
        return cls(manifest, runs, file.folder, file.content)


def named_runs(manifest: Experiment) -> dict[Part, tuple[str, str]]:
    """Return the id of each run that an experiment names, and the digest of its manifest."""
    pairs = zip(manifest.result.runs.items(), manifest.provenance.manifests, strict=False)
    return {part: (run, digest) for (part, run), digest in pairs if run and digest}


def _is_whole(manifest: Experiment) -> bool:
    runs, digests = manifest.result.runs, manifest.provenance.manifests
    if [run is None for run in runs.values()] != [digest is None for digest in digests]:
        return False
    has_metric = isinstance(manifest, CvManifest) or manifest.result.search.metric is not None
    return has_metric and any(runs[part] for part in manifest.result.chosen)


def run_of(recorded: UnverifiedRun | UnverifiedExperiment) -> UnverifiedRun:
    """Return a run itself, or an experiment's lead."""
    return recorded if isinstance(recorded, UnverifiedRun) else recorded.lead
