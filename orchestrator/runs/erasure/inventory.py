"""What a store holds, as find and erase need to know it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from orchestrator.errors import InputError
from orchestrator.records.manifest import Inputs, Manifest
from orchestrator.records.schema import Dataset
from orchestrator.runs.cleanup import all_manifests
from orchestrator.runs.sets import tables_of
from orchestrator.store.erased import ERASURES, remaining
from orchestrator.store.memos import is_scratch
from orchestrator.store.store import COLLECTED, Store, matching

PENDING = "pending.json"
"""In an erasure's folder, what it has yet to remove."""


@dataclass(frozen=True)
class HeldRun:
    inputs: Inputs
    manifests: list[Manifest]

    @property
    def tables(self) -> list[tuple[str, Dataset]]:
        """Its tables with their names. Each manifest may have other holdouts."""
        holdouts = [manifest.result.holdouts for manifest in self.manifests] or [{}]
        named = (item for each in holdouts for item in tables_of(self.inputs, each).items())
        return list({(name, dataset.id): (name, dataset) for name, dataset in named}.values())


class Inventory:
    """A store's runs, and its datasets as earlier erasures have left them."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs: dict[str, HeldRun] = {}
        recorded: dict[str, Dataset] = {}
        for id in store.runs():
            manifests = all_manifests(store, id)
            inputs = manifests[0].result.inputs if manifests else store.inputs(id)
            if inputs:
                self.runs[id] = HeldRun(inputs, manifests)
                tables = [*inputs.datasets, *(d for m in manifests for d in m.datasets)]
                recorded |= {dataset.id: dataset for dataset in tables}
        for id in self.ids_in("datasets"):
            with suppress(InputError):  # erase removes what only a damaged list refers to
                recorded[id] = recorded.get(id) or store.dataset(id)
        self.chunks = set(store.children("chunks"))
        self.left = {id: remaining(store, dataset) for id, dataset in recorded.items()}
        self.datasets = {
            dataset.id: dataset
            for dataset in self.left.values()
            if dataset and any(ref.id in self.chunks for ref in dataset.chunks)
        }
        self.links = sorted({pair for pair in self._links() if set(pair) <= self.datasets.keys()})

    def _links(self) -> Iterator[tuple[str, str]]:
        yield from self.store.id_links()
        for run in self.runs.values():  # a store that was unpacked from a zip has only these
            for manifest in run.manifests:
                tables = tables_of(run.inputs, manifest.result.holdouts)
                for name, with_ids in (manifest.provenance.with_ids or {}).items():
                    if name in tables:
                        yield self.id_of(tables[name]), self.id_of(with_ids)

    def ids_in(self, folder: str) -> list[str]:
        return [leaf[:64] for leaf in matching(self.store.children(folder), COLLECTED[folder])]

    def id_of(self, dataset: Dataset) -> str:
        """Return the id under which a recorded table's rows are stored today, or no text."""
        left = self.left[dataset.id]
        return left.id if left else ""

    @cached_property
    def scratch(self) -> set[str]:
        """The tables that were stored only to be scored, as by `evaluate`, and are not needed."""
        needed = {self.id_of(table) for run in self.runs.values() for _, table in run.tables}
        needed.update(self.ids_in("origins"), *self.links)
        return {id for id in self.datasets.keys() - needed if is_scratch(self.store, id)}

    @cached_property
    def id_columns(self) -> set[str]:
        """The names of the id columns in lower case, or if there are none, those of the groups."""
        schemas = [dataset.table_schema for dataset in self.datasets.values()]
        ids = [name for schema in schemas for name in schema.names("id")]
        return set(map(str.casefold, ids or [n for s in schemas for n in s.names("group")]))


def pending_erasures(store: Store) -> list[str]:
    """Return the folders of the erasures that have begun and not ended."""
    folders = (f"{ERASURES}/{name}" for name in store.children(ERASURES) if name.isalnum())
    return [folder for folder in folders if store.exists(f"{folder}/{PENDING}")]
