"""Checking the signatures of a saved run or search, and holding each member of a zip to them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from orchestrator.errors import DamagedError, InputError, StoreError, quoted
from orchestrator.records.base import canonical_json, sha256
from orchestrator.records.cv_manifest import CV_FILE
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import ChunkRef
from orchestrator.records.search_manifest import FILE, SearchManifest
from orchestrator.results.verdicts import Signature, Verification
from orchestrator.runs.bundle import (
    MANIFEST,
    MODEL,
    STORE_IN_ZIP,
    TRAINED_BY,
    ManifestFile,
    UnverifiedRun,
)
from orchestrator.runs.experiments import UnverifiedExperiment, named_runs, run_of
from orchestrator.runs.export import (
    CHECKPOINTS,
    REQUIREMENTS,
    fixed_files,
    lineage_files,
    manifest_member,
    model_member,
)
from orchestrator.runs.output_folder import parsed
from orchestrator.runs.parents import SIGNED, ancestors, kept_signatures
from orchestrator.runs.signature_files import SignatureFile, signature_files, signatures_on
from orchestrator.signing.keys import PublicKey
from orchestrator.store.archive import Archive
from orchestrator.store.chunk_format import names_as_written
from orchestrator.store.chunks import chunk_objects
from orchestrator.store.folder import Folder

_UNVOUCHED = "whether its author wrote this manifest, which verify shows with --key or --expect"
_MOST_PROBLEMS = 20


def with_signatures(
    verdict: Verification,
    recorded: UnverifiedRun | UnverifiedExperiment,
    keys: Sequence[PublicKey],
    known: bool,
    read: Collection[ChunkRef] | None,
) -> Verification:
    """Add the signatures on a manifest to its verdict. Each key must have made one.

    `known` says that the manifest's digest was compared with one that the user trusts. `read` are
    the chunks in its zip that the verdict has checked, or None if the rows are to be left out.
    """
    folder, text = recorded.folder, recorded.file
    run = run_of(recorded)
    keys = list({key.id: key for key in keys}.values())
    gaps = [] if keys or known else [_UNVOUCHED]
    try:
        by_name = signature_files(folder)
    except StoreError:
        if keys:
            raise
        by_name = {}
        gaps.append("any signatures, since their folder cannot be listed")
    files = list(filter(None, by_name.values()))
    on_manifest = [file for file in files if file.names(text)]
    unread = [name for name, file in by_name.items() if file is None]
    signatures = [signature for file in on_manifest for signature in signatures_in(file, keys)]
    problems = []
    for key in keys:
        by_key = list(filter(key.signed, on_manifest))
        if not by_key:
            problems.append(
                f"signature: {why_unsigned(key, files, text, verdict.manifest, unread)}."
            )
        elif isinstance(folder, Archive):
            checks = (ZipCheck(folder, f.subjects, f.predicate.files, read) for f in by_key)
            best = min(checks, key=lambda check: (len(check.problems), len(check.gaps)))
            problems += best.problems
            gaps += [f"{what}, which the signature does not cover" for what in best.gaps]
        else:
            gaps += _outside_a_folders_signature(run, folder)
    if isinstance(folder, Archive):
        if known and not keys:
            subjects = {sha256(text), sha256(folder.read(MANIFEST) or b"")}
            check = ZipCheck(folder, subjects, None, read)
            problems += check.problems
            gaps += [f"{what}, which the digest does not cover" for what in check.gaps]
        signatures += _of_parents(run.manifest, Archive(folder.location, STORE_IN_ZIP), keys)
    if unread:
        gaps.append(f"{len(unread)} signature file(s) that cannot be read")
    key_ids = {key.id for key in keys}
    unverified = [signature for signature in signatures if signature.key not in key_ids]
    if unverified:
        gaps.append(f"{len(unverified)} signature(s) whose key was not given")
    return replace(
        verdict,
        ok=verdict.ok and not problems,
        problems=list(dict.fromkeys(problems + verdict.problems)),
        not_checked=verdict.not_checked + list(dict.fromkeys(gaps)),
        signatures=signatures,
    )


def signatures_in(file: SignatureFile, keys: Sequence[PublicKey]) -> Iterator[Signature]:
    """Yield a file's signatures. One that a given key made has its id, and any other its hint."""
    for hint, signature in file.signatures:
        id = next((key.id for key in keys if key.made(signature, file)), None)
        predicate = file.predicate
        yield Signature(id or hint, predicate.signer, predicate.signed, id is not None, file.name)


def _of_parents(
    manifest: Manifest, store: Archive, keys: Sequence[PublicKey]
) -> Iterator[Signature]:
    with suppress(InputError):  # the verdict says what is wrong with the parents
        for run in store.children(SIGNED) if manifest.result.inputs.parent else ():
            for kept in kept_signatures(store, run):
                name = f"{STORE_IN_ZIP}{kept.folder}/{kept.signature.name}"
                for signature in signatures_in(kept.signature, keys):
                    yield replace(signature, file=name, parent=run)


def _outside_a_folders_signature(run: UnverifiedRun, folder: Folder | None) -> Iterator[str]:
    if run.manifest.result.inputs.parent:
        yield "the record of what it continues, besides the trees, which is checked only in a zip"
    if folder and folder.exists(REQUIREMENTS):
        yield f"{REQUIREMENTS} and any other files in the folder, which are checked only in a zip"


def why_unsigned(
    key: PublicKey, files: list[SignatureFile], text: bytes, digest: str, unread: list[str]
) -> str:
    """Say why none of `files` is the key's signature on the manifest file `text`."""
    who = f"{key.path} (key {key.id[:12]})"
    by_key = list(filter(key.signed, files))
    edited = [file for file in files if file not in by_key and key.id in dict(file.signatures)]
    if edited:
        return f"{edited[0].name} was edited, or was not made with {who}"
    signed = [file.predicate.manifest for file in by_key]
    if digest in signed:
        return f"the manifest's file has changed since it was signed with {who}"
    if signed:
        return f"{who} signed manifest {signed[0][:12]}, and this is {digest[:12]}"
    others = len({id or sig for file in files if file.names(text) for id, sig in file.signatures})
    rest = f", but {others} by other key(s)" if others else ""
    return f"there is none by {who}{rest}" + "".join(f"; {n} cannot be read" for n in unread[:3])


class ZipCheck:
    """A zip, compared with the hashes in a signature: its `subjects`, and its list of `files`.

    Most members follow from the signed manifest, to the byte. The signature lists the hashes of the
    others. A member of neither kind is a stray one, unless it is another signature on the manifest.
    The chunks in `read` have been checked already. If it is None, no chunk's rows are read.
    """

    def __init__(
        self,
        bundle: Archive,
        subjects: Collection[str | None],
        files: Mapping[str, str] | None,
        read: Collection[ChunkRef] | None,
    ) -> None:
        self.problems: list[str] = []
        self.gaps: list[str] = []
        """What the zip holds besides, if there is no list of files."""
        self._zip, self._store = bundle, Archive(bundle.location, STORE_IN_ZIP)
        self._subjects, self._files = subjects, files
        try:
            file = ManifestFile.at(bundle.location)
            self._folds = UnverifiedExperiment.of(file, None) if file.kind == "cv" else None
            self._run = self._folds.lead if self._folds else UnverifiedRun.at(bundle.location)
            self._names = set(bundle.names())
            for problem in islice(self._compare(read), _MOST_PROBLEMS):
                self.problems.append(f"bundle: {problem}.")
        except InputError as error:
            self.problems.append(f"bundle: {error}")

    def _compare(self, read: Collection[ChunkRef] | None) -> Iterator[str]:
        yield from self._zip.irregularities()
        if sha256((self._folds or self._run).file) not in self._subjects:
            yield f"{MANIFEST} has changed since it was signed"
            return
        parents = [parent.manifest for parent in ancestors(self._store, self._run.manifest)]
        hashes = self._listed() | self._top_level_hashes()
        trials = list(self._trials(hashes))
        hashes |= {manifest_member(trial): sha256(trial.to_json()) for trial in trials}
        hashes |= {model_member(run): run.result.model.sha256 for run in (*parents, *trials)}
        texts = self._run.file, self._zip.read(FILE) or self._run.file
        allowed = {file.name for file in signatures_on(self._zip, *texts)}
        chunks: dict[ChunkRef, None] = {}
        manifests = (self._run.manifest, *parents, *trials)
        for run in manifests if self._store.children("chunks") else ():
            hashes[f"{STORE_IN_ZIP}bins/{run.result.bins}.json"] = run.result.bins
            for dataset in run.datasets:
                name = f"{STORE_IN_ZIP}datasets/{dataset.id}.json"
                hashes[name] = sha256(canonical_json(dataset.plain()))
                chunks |= dict.fromkeys(dataset.chunks)
        for name, digest in hashes.items():
            content = self._zip.read(name)
            if content is None:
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
        files = lineage_files(self._run.manifest, self._store)
        if self._run.manifest.result.inputs.parent:
            self.gaps.append("the record of what it continues, besides the trees")
        if any(name.startswith(STORE_IN_ZIP + CHECKPOINTS) for name in files):
            self.gaps.append("the zip's checkpoint")
        return {name: sha256(content) for name, content in files.items()}

    def _top_level_hashes(self) -> dict[str, str]:
        run = self._run
        files = fixed_files(run.manifest)
        if self._folds:
            files[CV_FILE] = self._folds.file
            return {name: sha256(content) for name, content in files.items()}
        files[MANIFEST] = run.file
        trainer = run.trainer()
        if trainer:
            files[TRAINED_BY] = trainer.to_json()
        hashes = {name: sha256(content) for name, content in files.items()}
        search = self._zip.read(FILE)
        if search and sha256(search) in self._subjects:
            hashes[FILE] = sha256(search)
        elif search and self._files is None and is_won_by(search, run.manifest):
            hashes[FILE] = sha256(search)
            self.gaps.append(f"the zip's {FILE} and its other trials")
        return hashes | {MODEL: run.manifest.result.model.sha256}

    def _trials(self, hashes: Mapping[str, str]) -> Iterator[Manifest]:
        if self._folds:
            yield from (fold.manifest for fold in self._folds.chosen)
        if FILE not in hashes:
            return
        search = SearchManifest.from_json(self._zip.read(FILE) or b"", f"{self._zip}/{FILE}")
        for run, digest in named_runs(search).values():
            name = f"runs/{run}/{digest}.json"
            manifest = Manifest.from_json(self._store.read(name) or b"", name)
            if not (manifest.is_sealed and manifest.digest == digest):
                raise DamagedError(f"{name} is not the manifest that the search names.")
            yield manifest

    def _chunk_files(self, ref: ChunkRef, with_rows: bool) -> list[str]:
        if with_rows:
            chunk_objects(self._store, ref)
        folder = f"{STORE_IN_ZIP}chunks/{ref.id}/"
        with suppress(ValueError):
            names = names_as_written(lambda name: self._zip.read(folder + name) or b"")
            members = [folder + name for name in names]
            if self._names.issuperset(members):
                return members
        raise DamagedError(f"The files of chunk {ref.id} were edited or removed.")

    def _strays(self, allowed: set[str]) -> Iterator[str]:
        # A tool that packs the files again adds an empty entry for each of their folders.
        folders = {name[: at + 1] for name in allowed for at, c in enumerate(name) if c == "/"}
        for name in sorted(self._names - allowed):
            if name not in folders or self._zip.read(name):
                yield f"{quoted(name, 200)} is not a file of the bundle"


def is_won_by(text: bytes, run: Manifest) -> bool:
    """Return whether a file is the manifest of a search that stands for this run."""
    search = parsed(SearchManifest, text)
    if search is None or not search.result.chosen:
        return False
    return named_runs(search).get(search.result.lead) == (run.result.run, run.digest)
