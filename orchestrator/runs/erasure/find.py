"""find: all that a store holds of an id, and what it cannot speak for."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.events import Listener
from orchestrator.ingest.folds import strata_of
from orchestrator.ingest.splits import Strata
from orchestrator.records.lineage import Origin
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Split
from orchestrator.results.erasure import HoldingDataset, HoldingRun, Holdings
from orchestrator.runs.bundle import MANIFEST
from orchestrator.runs.erasure.inventory import HeldRun, Inventory
from orchestrator.runs.erasure.limits import not_reached
from orchestrator.runs.erasure.mentions import Redactor
from orchestrator.runs.erasure.rows import Hits, RowSearch
from orchestrator.runs.erasure.sought import Sought
from orchestrator.runs.output_folder import parsed
from orchestrator.runs.parents import SIGNED
from orchestrator.runs.sets import set_of_each_row, set_prefix
from orchestrator.store.chunks import read_chunk
from orchestrator.store.run_claims import Note, note_name
from orchestrator.store.store import Store

StrataFor = Callable[[str, Split], Strata]


class Search:
    """The search of a store for one id, in the `columns` if any are given."""

    def __init__(
        self, store: Store, sought: Sought, columns: Sequence[str], listener: Listener
    ) -> None:
        self.store, self.sought, self.asked = store, sought, columns
        self.held = held = Inventory(store)
        chosen = set(map(str.casefold, columns)) or None
        self.id_columns = chosen or held.id_columns
        self.redactor = Redactor(sought, chosen, self.id_columns)
        self.manifests = {
            old: new
            for run in held.runs.values()
            for old, new in self.redactor.manifests(run.manifests).items()
        }
        """By their old digests, the manifests that replace those that name the id."""
        origins = {id: self._origin(id) for id in held.ids_in("origins")}
        self.origins = {id: origin for id, origin in origins.items() if origin}
        blanked = ((id, self.redactor.record(origin)) for id, origin in self.origins.items())
        self.blanked = {id: origin for id, origin in blanked if origin is not self.origins[id]}
        self.signed = list(self._signed_copies())
        self._check_columns()
        self.rows = RowSearch(store, sought, chosen, self.id_columns)
        self.rows.unread |= origins.keys() - self.origins.keys()
        self.rows.search(held.datasets.values(), held.chunks, listener)
        self.rows.follow(held.links, held.datasets)
        self.rows.share(held.datasets.values())

    def _origin(self, id: str) -> Origin | None:
        return self.store.read_record(f"origins/{id}.json", Origin)

    def _signed_copies(self) -> Iterator[str]:
        """Yield the folders of signatures whose manifests would have to change."""
        for run in self.store.children(SIGNED):
            for leaf in self.store.children(f"{SIGNED}/{run}") if run.isalnum() else ():
                folder = f"{SIGNED}/{run}/{leaf}"
                manifest = parsed(Manifest, self.store.read(f"{folder}/{MANIFEST}") or b"")
                if not manifest or self.redactor.manifests([manifest]):
                    yield folder

    def _check_columns(self) -> None:
        schemas = (dataset.table_schema for dataset in self.held.datasets.values())
        names = {column.name for schema in schemas for column in schema.columns}
        known = set(map(str.casefold, names | self.redactor.seen))
        for name in self.asked:
            if name.casefold() not in known and names:
                raise InputError(
                    f"Nothing in {self.store} has a column {quoted(name)}.{suggest(name, names)}"
                )

    def refuse_chance(self) -> None:
        """Refuse to erase what may only have the same number, unless its column is named."""
        if self.asked or self.sought.is_distinctive:
            return
        rows = sum((hits.columns for hits in self.rows.hits.values()), Counter[str]())
        sure = self.id_columns if len(self.id_columns) == 1 else set()
        names = sorted({*rows, *self.redactor.filtered})
        if not sure.issuperset(map(str.casefold, names)):
            places = [
                f"{quoted(name)} ({f'{rows[name]:,} row(s)' if rows[name] else 'a filter'})"
                for name in names
            ]
            raise InputError(
                f"{quoted(self.sought.text)} may mean something else than the id in some of the "
                f"columns that have it: {', '.join(places)}. Name each column to erase it from "
                "with --column, or in Python with column."
            )

    def hits_in(self, dataset: Dataset) -> Hits | None:
        return self.rows.hits.get(self.held.id_of(dataset))

    def holdings(self) -> Holdings:
        hits = self.rows.hits
        names = [f"runs/{new.result.run}/{old}.json" for old, new in self.manifests.items()]
        names += [f"origins/{id}.json" for id in self.blanked]
        return Holdings(
            [HoldingDataset(id, hits[id].rows, sorted(hits[id].columns)) for id in sorted(hits)],
            list(self._runs()),
            names + [f"{folder}/{MANIFEST}" for folder in self.signed],
            list(not_reached(self.held, self.rows)),
            sorted(set(self._outside())),
            sorted(self.rows.similar),
        )

    def _runs(self) -> Iterator[HoldingRun]:
        runs = self.held.runs
        strata = cache(lambda id, split: strata_of(self.store, self.held.datasets[id], split))
        own = {id: self._sets(run, strata) for id, run in runs.items()}
        for id, run in runs.items():
            line, link = [id], run.inputs.parent
            while link and link.run in runs and link.run not in line:
                line.append(link.run)
                link = runs[link.run].inputs.parent
            sets = {
                set_prefix(generation) + name: rows
                for generation, each in enumerate(line)
                for name, rows in own[each].items()
            }
            if sets:
                yield HoldingRun(id, sets, _role(run))

    def _sets(self, run: HeldRun, strata_for: StrataFor) -> Counter[str]:
        sets = Counter[str]()
        for name, dataset in run.tables:
            hits = self.hits_in(dataset)
            split = run.inputs.recipe.split if name == "train" else None
            if hits and not split:
                sets[name] += hits.rows
            elif hits and split:
                sets += self._sides(hits, dataset, split, strata_for)
        return sets

    def _sides(
        self, hits: Hits, recorded: Dataset, split: Split, strata_for: StrataFor
    ) -> Counter[str]:
        schema, sets = recorded.table_schema, Counter[str]()
        # Stratified folds go by all of a table's rows, so an earlier erasure has blurred them.
        with suppress(InputError):
            if hits.dataset == recorded or not split.stratified:
                draw = Split(folds=split.folds, seed=split.seed)
                strata = strata_for(recorded.id, draw) if split.stratified else None
                for ref, places in hits.places.items():
                    chunk = read_chunk(self.store, ref, schema)
                    names = set_of_each_row("train", chunk, schema, split, strata)
                    sets.update(names.take(places).to_pylist())
                return sets
        return Counter({"train or validation": hits.rows})

    def _outside(self) -> Iterator[str]:
        for id in self.rows.hits.keys() & self.origins.keys():
            yield from (
                file.location for file in self.origins[id].sources if file.sha256 or file.kind
            )
        for id, run in self.held.runs.items():
            names = {name for name, dataset in run.tables if self.hits_in(dataset)}
            for manifest in run.manifests:
                files = manifest.provenance.sources
                yield from (f.location for f in files if f.set in names and (f.sha256 or f.kind))
                if names or manifest.digest in self.manifests:
                    note = self.store.read_record(note_name(id, manifest.digest, "claim"), Note)
                    yield from note.saved_in if note else ()


def _role(run: HeldRun) -> str | None:
    parts = filter(None, (manifest.provenance.part_of for manifest in run.manifests))
    return next((f"{each.part} of {each.kind} {each.id[:12]}" for each in parts), None)
