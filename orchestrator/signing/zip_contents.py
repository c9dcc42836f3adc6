"""Holding each member of a zip to a signature.

Most members follow from the signed manifest, to the byte. The signature lists the hashes of the
others. A member of neither kind is a stray one, unless it is another signature on the manifest.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.errors import DamagedError, InputError, quoted
from orchestrator.records.base import canonical_json, sha256
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import ChunkRef
from orchestrator.records.search_manifest import FILE, SearchManifest
from orchestrator.runs.bundle import MANIFEST, MODEL, STORE_IN_ZIP, TRAINED_BY, UnverifiedRun
from orchestrator.runs.export import fixed_files
from orchestrator.runs.lineage_files import CHECKPOINTS, lineage_files
from orchestrator.runs.outputs.layout import parsed
from orchestrator.runs.parents import ancestors
from orchestrator.runs.signature_files import signature_files
from orchestrator.store import zarr_groups
from orchestrator.store.archive import Archive
from orchestrator.store.chunks import chunk_objects
from orchestrator.store.zip_form import irregularities

_MOST_PROBLEMS = 20


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What the zip holds besides, if there is no list of files."""


def check_zip(
    bundle: Archive,
    subjects: Collection[str | None],
    files: Mapping[str, str] | None,
    read: Collection[ChunkRef] | None,
) -> Findings:
    """Compare a zip with the hashes in a signature: its subjects, and its list of files.

    The chunks in `read` have been checked already. If it is None, no chunk's rows are read.
    """
    found = Findings()
    try:
        for problem in _Comparison(bundle, subjects, files, found.gaps).problems(read):
            found.problems.append(f"bundle: {problem}.")
            if len(found.problems) == _MOST_PROBLEMS:
                break
    except InputError as error:
        found.problems.append(f"bundle: {error}")
    return found


class _Comparison:
    def __init__(
        self,
        bundle: Archive,
        subjects: Collection[str | None],
        files: Mapping[str, str] | None,
        gaps: list[str],
    ) -> None:
        self._zip, self._store = bundle, Archive(bundle.location, STORE_IN_ZIP)
        self._subjects, self._files, self._gaps = subjects, files, gaps
        self._run, self._names = UnverifiedRun.at(bundle.location), set(bundle.names())
        self._has_rows = bool(self._store.children("chunks"))

    def problems(self, read: Collection[ChunkRef] | None) -> Iterator[str]:
        yield from irregularities(self._zip)
        if sha256(self._run.file) not in self._subjects:
            yield f"{MANIFEST} has changed since it was signed"
            return
        parents = [parent.manifest for parent in ancestors(self._store, self._run.manifest)]
        hashes = self._listed() | self._own_hashes()
        trials = list(self._trials(hashes))
        for trial in trials:
            name = f"{STORE_IN_ZIP}runs/{trial.result.run}/{trial.digest}.json"
            hashes[name] = sha256(trial.to_json())
        for model in (each.result.model.sha256 for each in (*parents, *trials)):
            hashes[f"{STORE_IN_ZIP}models/{model}.ubj"] = model
        allowed, chunks = set(self._signatures()), dict[ChunkRef, None]()
        for result in (m.result for m in (self._run.manifest, *parents, *trials) if self._has_rows):
            hashes[f"{STORE_IN_ZIP}bins/{result.bins}.json"] = result.bins
            for dataset in result.datasets:
                name = f"{STORE_IN_ZIP}datasets/{dataset.id}.json"
                hashes[name] = sha256(canonical_json(dataset.plain()))
                chunks |= dict.fromkeys(dataset.chunks)
        for name, digest in hashes.items():
            if (content := self._zip.read(name)) is None:
                yield f"{quoted(name, 200)} has been removed"
            elif sha256(content) != digest:
                yield f"{quoted(name, 200)} is not the recorded file"
        for ref in chunks:
            allowed.update(self._chunk_files(ref, read is not None and ref not in read))
        yield from self._strays(allowed | hashes.keys())

    def _listed(self) -> dict[str, str]:
        """Return the hashes that the signature lists. If it has no list, return what is there."""
        if self._files is not None:
            # The winner of a search can be exported alone.
            return {n: d for n, d in self._files.items() if n != FILE or n in self._names}
        found = lineage_files(self._run.manifest, self._store)
        if self._run.manifest.result.inputs.parent:
            self._gaps.append("the record of what it continues, besides the trees")
        if any(name.startswith(STORE_IN_ZIP + CHECKPOINTS) for name in found):
            self._gaps.append("the zip's checkpoint")
        return {name: sha256(content) for name, content in found.items()}

    def _own_hashes(self) -> dict[str, str]:
        run = self._run
        files = {MANIFEST: run.file, **fixed_files(run.manifest)}
        if trainer := run.trainer():
            files[TRAINED_BY] = trainer.to_json()
        hashes = {name: sha256(content) for name, content in files.items()}
        if (search := self._zip.read(FILE)) is not None:
            if sha256(search) in self._subjects:
                hashes[FILE] = sha256(search)
            elif self._files is None and is_won_by(search, run.manifest):
                hashes[FILE] = sha256(search)
                self._gaps.append(f"the zip's {FILE} and its other trials")
        return hashes | {MODEL: run.manifest.result.model.sha256}

    def _trials(self, hashes: Mapping[str, str]) -> Iterator[Manifest]:
        if FILE not in hashes:
            return
        search = SearchManifest.from_json(self._zip.read(FILE) or b"", f"{self._zip}/{FILE}")
        for trial, digest in zip(search.result.trials, search.provenance.manifests, strict=False):
            if trial.run and digest:
                name = f"runs/{trial.run}/{digest}.json"
                manifest = Manifest.from_json(self._store.read(name) or b"", name)
                if not (manifest.is_sealed and manifest.digest == digest):
                    raise DamagedError(f"{name} is not the manifest that the search names.")
                yield manifest

    def _signatures(self) -> Iterator[str]:
        texts = [self._run.file, self._zip.read(FILE) or self._run.file]
        files = filter(None, signature_files(self._zip).values())
        return (file.name for file in files if any(map(file.names, texts)))

    def _chunk_files(self, ref: ChunkRef, with_rows: bool) -> list[str]:
        if with_rows:
            chunk_objects(self._store, ref)
        folder = f"{STORE_IN_ZIP}chunks/{ref.id}/"
        with suppress(ValueError):
            names = zarr_groups.names_as_written(lambda name: self._zip.read(folder + name) or b"")
            if self._names.issuperset(members := [folder + name for name in names]):
                return members
        raise DamagedError(f"The files of chunk {ref.id} were edited or removed.")

    def _strays(self, allowed: set[str]) -> Iterator[str]:
        # A tool that packs the files again adds an empty entry for each of their folders.
        folders = {name[: at + 1] for name in allowed for at, c in enumerate(name) if c == "/"}
        for name in sorted(self._names - allowed):
            if name not in folders or self._zip.read(name):
                yield f"{quoted(name, 200)} is not a file of the bundle"


def is_won_by(text: bytes, run: Manifest) -> bool:
    """Return whether a file is the manifest of a search that has this run as its winner."""
    if (search := parsed(SearchManifest, text)) is None:
        return False
    return search.provenance.manifests[search.result.best :][:1] == [run.digest]
