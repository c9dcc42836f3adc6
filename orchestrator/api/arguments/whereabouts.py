"""Turning the arguments of `report` into ones that a reader of its page can type."""

import json
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from inspect import getattr_static
from pathlib import Path

from orchestrator.api.arguments.recorded import Recorded
from orchestrator.display.report.whereabouts import GivenTable, OwnCode, Place, Whereabouts
from orchestrator.errors import InputError, OrchestratorError
from orchestrator.records.custom import ROLES, CodeRole, Function
from orchestrator.records.locations import absolute, is_id, is_url, join, parent, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import FILE
from orchestrator.replaying.setup import ReplayRequest
from orchestrator.runs.bundle import MANIFEST, Bundle, ManifestFile, UnverifiedRun, nearest_store
from orchestrator.runs.export import search_files
from orchestrator.runs.outputs.layout import RUN_FILES
from orchestrator.runs.outputs.ownership import check_ours
from orchestrator.runs.outputs.replacing import replace_files
from orchestrator.runs.parents import ancestors, home_of
from orchestrator.runs.saving import check_for_search, search_in_folder
from orchestrator.runs.searches import UnverifiedSearch
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder
from orchestrator.store.store import MARKER, Store
from orchestrator.training.user_code.per_query import unmarked
from orchestrator.training.user_code.source_hash import SourceHash

_MOST_STEPS_UP = 2


def whereabouts(
    named: Recorded,
    recorded: "UnverifiedRun | UnverifiedSearch",
    request: ReplayRequest,
    page: str,
    parents: bool,
) -> Whereabouts:
    """Find all that the page's commands need. What is in no file is saved beside the page."""
    opened = recorded if isinstance(recorded, UnverifiedRun) else recorded.winner
    store = opened.store(request.store)
    finder = _Finder(page, store, request)
    subject = finder.place(recorded, named)
    has_rows = _has_rows(opened, store)
    line = finder.earlier_runs(opened.manifest) if parents else None
    return Whereabouts(
        folder=finder.folder,
        subject=subject,
        run=subject if isinstance(recorded, UnverifiedRun) else finder.winner(recorded, subject),
        rows_are_stored=has_rows,
        tables=finder.tables(opened.manifest, has_rows),
        parents=line is not None,
        replay_code=finder.code([opened.manifest, *(line or ())]),
        run_code=finder.code([opened.manifest]),
        notes=list(dict.fromkeys(finder.notes)),
    )


def _side_folder(page: str, recorded: "UnverifiedRun | UnverifiedSearch") -> str:
    return f"{page.rpartition('.')[0]}-{recorded.manifest.digest[:12]}"


def check_side_folder(page: str, recorded: "UnverifiedRun | UnverifiedSearch") -> None:
    """Refuse now if what is in no file yet could not be saved beside the page."""
    if recorded.folder is None and Folder(name := _side_folder(page, recorded)).exists():
        if isinstance(recorded, UnverifiedRun):
            check_ours(name, RUN_FILES)
        else:
            check_for_search(name, len(recorded.trials))


def _has_rows(opened: UnverifiedRun, store: Store) -> bool:
    """Tell whether there are rows to check. Damaged ones count, so that a check finds that."""
    with suppress(OrchestratorError):
        return store.exists(MARKER) and not opened.lacks_rows(store)
    return False


@dataclass(frozen=True)
class _Finder:
    page: str
    store: Store
    request: ReplayRequest
    notes: list[str] = field(default_factory=list)

    @property
    def folder(self) -> str | None:
        return None if is_url(self.page) else os.path.realpath(parent(self.page))

    def spelled(self, location: str) -> str:
        """Return a path or a URL as a command in the page's folder takes it."""
        if is_url(location):
            if (shown := public(location)) != location:
                self.notes.append(f"Add your own credentials to {shown}. The page holds none.")
            return shown
        if self.folder is None:
            return location
        above, leaf = os.path.split(location)
        path = os.path.relpath(os.path.join(os.path.realpath(above), leaf), self.folder)
        if Path(path).parts.count("..") > _MOST_STEPS_UP:
            return location
        misread = path.startswith(("-", "~")) or is_url(path)
        return f"./{path}" if misread else path

    def place(self, recorded: "UnverifiedRun | UnverifiedSearch", named: Recorded | None) -> Place:
        manifest = recorded.manifest
        if isinstance(named, str | os.PathLike) and not is_id(named):
            found = ManifestFile.at(named)
            return self._file(found, manifest.provenance.store, absolute(named))
        for path in self._candidates(recorded):
            with suppress(OrchestratorError, ValueError):
                found = ManifestFile.at(path)
                if json.loads(found.content) == manifest.plain():
                    return self._file(found, manifest.provenance.store, path)
        if isinstance(manifest, Manifest) and (stored := self._in_store(manifest)):
            return stored
        return self._saved(recorded)

    def winner(self, search: "UnverifiedSearch", place: Place) -> Place:
        if place.target.lower().endswith(f".zip/{FILE}"):
            return replace(place, target=place.target.rpartition("/")[0])
        return self.place(replace(search.winner, folder=search.folder), None)

    def _candidates(self, recorded: "UnverifiedRun | UnverifiedSearch") -> Iterator[str]:
        if isinstance(folder := recorded.folder, Archive):
            yield from (folder.location, join(folder.location, FILE))
        elif folder and isinstance(recorded, UnverifiedRun):
            yield join(folder.location, MANIFEST)
            yield join(folder.location, recorded.name.rpartition("/")[2])
        elif folder:
            yield join(folder.location, FILE)

    def _file(self, found: ManifestFile, recorded_store: str, path: str) -> Place:
        if found.held_in is None:
            path = join(found.folder.location, found.name.rpartition("/")[2])
        usual = nearest_store(recorded_store, found.folder)
        store = None if usual == self.store else self.spelled(self.store.location)
        return Place(self.spelled(path), None if isinstance(self.store, Archive) else store)

    def _in_store(self, manifest: Manifest) -> Place | None:
        """Name a run by its id, which stands for its first manifest, or by the store's file."""
        run, store = manifest.result.run, self.store
        if isinstance(store, Archive) or manifest not in (held := store.manifests(run)):
            return None
        file = join(store.location, f"runs/{run}/{manifest.digest}.json")
        target = run[:16] if manifest == held[0] else self.spelled(file)
        return Place(target, self.spelled(store.location))

    def _saved(self, recorded: "UnverifiedRun | UnverifiedSearch") -> Place:
        name, store = _side_folder(self.page, recorded), self.request.store
        leaf = MANIFEST if isinstance(recorded, UnverifiedRun) else FILE
        try:
            if isinstance(recorded, UnverifiedRun):
                files = Bundle.of(recorded, store).in_folder()
            else:
                trials = [Bundle.of(trial, store) if trial else None for trial in recorded.trials]
                files = search_in_folder(recorded.manifest, recorded.file, trials)
                files = {**files, **search_files(recorded)}
        except InputError:  # the verdict says what is damaged, and the commands will find it too
            check_ours(name, [leaf])
            Folder(name).write(leaf, recorded.file)
        else:
            replace_files(name, files)
        self.notes.append(
            f"It had not been saved, so its files were written to {self.spelled(name)}, beside "
            "this page. They hold no rows."
        )
        path = join(name, leaf)
        return self._file(ManifestFile.at(path), recorded.manifest.provenance.store, path)

    def tables(self, manifest: Manifest, has_rows: bool) -> dict[str, GivenTable]:
        result, tables = manifest.result, dict[str, GivenTable]()
        datasets = {"train": result.inputs.dataset, "validation": result.inputs.validation}
        datasets |= result.holdouts
        if not has_rows and "train" not in self.request.sources:
            tables = {name: GivenTable(None) for name, dataset in datasets.items() if dataset}
        for name, (source, _) in self.request.sources.items():
            reading = {key: value for key, value in source.plain().items() if key != "path"}
            if source.path:
                tables[name] = GivenTable(list(map(self.spelled, source.path)), reading)
            elif has_rows and (own := datasets.get(name)) and self.store.lists_chunks_of(own):
                self.notes.append(
                    "The page was made from a table in memory. In its place, the commands read "
                    "the recorded rows from the store."
                )
            else:
                tables[name] = GivenTable(None, reading)
        return tables

    def earlier_runs(self, manifest: Manifest) -> list[Manifest] | None:
        """Return the runs that this one continues, or None if the reader cannot replay them."""
        try:
            line = [each.manifest for each in ancestors(self.store, manifest)]
            stored = all(
                home_of(each, self.store).exists(f"datasets/{each.result.inputs.dataset.id}.json")
                for each in line
            )
        except OrchestratorError:
            line, stored = [], False
        # A replay takes one function for each role, and imports any others.
        others = (f for role in ROLES for f in _functions([manifest, *line], role)[1:])
        if stored and all(map(_can_be_imported, others)):
            return line
        lacking = "code" if stored else "rows"
        self.notes.append(
            f"The replay leaves out the runs that this one continues: their {lacking} cannot be "
            "given to it."
        )
        return None

    def code(self, line: Sequence[Manifest]) -> OwnCode:
        functions = [(role, each) for role in ROLES for each in _functions(line, role)]
        defined = {role: each.path for role, each in functions if not _can_be_imported(each)}
        imported = [each.path for _, each in functions if _can_be_imported(each)]
        modules = dict.fromkeys(path.partition(":")[0].partition(".")[0] for path in imported)
        homes = {module: _folder_of(module, self.folder) for module in modules}
        installed = [os.path.realpath(sysconfig.get_path(name)) for name in ("purelib", "platlib")]
        apart = (home for home in homes.values() if home and home not in (self.folder, *installed))
        not_found = [module for module, home in homes.items() if home is None]
        return OwnCode(imported, list(map(self.spelled, dict.fromkeys(apart))), not_found, defined)


def _functions(line: Sequence[Manifest], role: CodeRole) -> list[Function]:
    """Return the different functions that the runs have in a role, the latest run's first."""
    found = (getattr(each.result.inputs.recipe.custom, role, None) for each in line)
    return list(dict.fromkeys(filter(None, found)))


def _can_be_imported(function: Function) -> bool:
    """Tell whether a function's name leads to it. A manifest is untrusted: nothing is imported."""
    module, _, name = function.path.partition(":")
    if module == "__main__" or "<" in name:
        return False
    if module not in sys.modules:
        return True
    found: object = sys.modules[module]
    with suppress(Exception):  # the module is the user's
        for part in name.split("."):
            found = getattr_static(found, part)
        found = found.__func__ if isinstance(found, staticmethod) else found
        # A partial or an instance has the name of what it was made from, but another hash.
        return SourceHash(unmarked(found)).sha256 == function.sha256  # type: ignore[arg-type]
    return False


def _folder_of(module: str, beside: str | None) -> str | None:
    """Return the folder from which a top-level module is imported, without importing it."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    spec = spec or PathFinder.find_spec(module, [beside or ".", os.getcwd(), *sys.path])
    if spec is None:
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return os.path.realpath(os.path.dirname(place)) if place else None
