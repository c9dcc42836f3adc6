"""find: all that a store holds of an id, and what it cannot speak for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.events import Listener
from orchestrator.ingest.folds import strata_of
from orchestrator.records.base import Record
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
from orchestrator.store.run_claims import Note, notes_by_run
from orchestrator.store.store import Store


class Search:
    """The search of a store for one id, in the `columns` if any are given."""

    def __init__(
        self, store: Store, sought: Sought, columns: Sequence[str], listener: Listener
    ) -> None:
        self.store, self.sought, self.asked = store, sought, columns
        self.held = held = Inventory(store)
        chosen = set(map(str.casefold, columns)) or None
        self.id_columns = chosen or held.id_columns
        self.rows = RowSearch(store, sought, chosen, self.id_columns)
        self.rows.search(held.datasets.values(), held.chunks, listener)
        self.rows.follow(held.links, held.datasets)
        self.rows.share(held.datasets.values())
        self.redactor = Redactor(sought, chosen, self.id_columns, self.rows.numbers)
        self.manifests = {
            old: new
            for run in held.runs.values()
            for old, new in self.redactor.manifests(run.manifests).items()
        }
        """By their old digests, the manifests that replace those that name the id."""
        self.blanked = dict(self._blanked())
        """By their names, the origins and claims that name the id, as they are to be."""
        self.signed = list(self._signed_copies())
        self._strata = cache(lambda id, split: strata_of(store, held.datasets[id], split))
        self._check_columns()

    def _blanked(self) -> Iterator[tuple[str, Record]]:
        kinds: dict[str, type[Record]] = {}
        kinds |= {f"origins/{id}.json": Origin for id in self.held.ids_in("origins")}
        notes = chain(*notes_by_run(self.store).values())
        kinds |= {name: Note for name in notes if name.endswith(".claim")}
        for name, kind in kinds.items():
            record = self.store.read_record(name, kind)
            blanked = record and self.redactor.record(record)
            if blanked and blanked is not record:
                yield name, blanked
            elif record is None and kind is Origin:
                self.rows.unread.add(name.removeprefix("origins/"))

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

    def to_erase(self) -> Holdings:
        """Return what was found. Refuse what may be another's row, unless its column is named."""
        rows = sum((hits.columns for hits in self.rows.hits.values()), Counter[str]())
        names, sure = sorted(rows), self.id_columns
        if not self.sought.is_distinctive:  # 7 may be a loan, a customer, and in a filter a month
            names = sorted({*rows, *self.redactor.filtered})
            sure = sure if len(sure) == 1 else set()
        if not (self.asked or sure.issuperset(map(str.casefold, names))):
            places = [
                f"{quoted(name)} ({f'{rows[name]:,} row(s)' if rows[name] else 'a filter'})"
                for name in names
            ]
            raise InputError(
                f"{quoted(self.sought.text)} may not be the row's own id in some of the "
                f"columns that have it: {', '.join(places)}. Name each column to erase it from "
                "with --column."
            )
        return self.holdings()

    def hits_in(self, dataset: Dataset) -> Hits | None:
        return self.rows.hits.get(self.held.id_of(dataset))

    def holdings(self) -> Holdings:
        hits = self.rows.hits
        names = [f"runs/{new.result.run}/{old}.json" for old, new in self.manifests.items()]
        return Holdings(
            [HoldingDataset(id, hits[id].rows, sorted(hits[id].columns)) for id in sorted(hits)],
            list(self._runs()),
            [*names, *self.blanked, *(f"{folder}/{MANIFEST}" for folder in self.signed)],
            list(not_reached(self.held, self.rows)),
            sorted(self.rows.similar),
        )

    def _runs(self) -> Iterator[HoldingRun]:
        runs = self.held.runs
        own = {id: self._sets(run) for id, run in runs.items()}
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
                yield HoldingRun(id, sets)

    def _sets(self, run: HeldRun) -> Counter[str]:
        sets = Counter[str]()
        for name, dataset in run.tables:
            hits = self.hits_in(dataset)
            split = run.inputs.recipe.split if name == "train" else None
            if hits and not split:
                sets[name] += hits.rows
            elif hits and split:
                sets += self._sides(hits, dataset, split)
        return sets

    def _sides(self, hits: Hits, recorded: Dataset, split: Split) -> Counter[str]:
        schema, sets = recorded.table_schema, Counter[str]()
        # Stratified folds go by all of a table's rows, so an earlier erasure has blurred them.
        with suppress(InputError):
            if hits.dataset == recorded or not split.stratified:
                draw = Split(folds=split.folds, seed=split.seed)
                strata = self._strata(recorded.id, draw) if split.stratified else None
                for ref, places in hits.places.items():
                    chunk = read_chunk(self.store, ref, schema)
                    names = set_of_each_row("train", chunk, schema, split, strata)
                    sets.update(names.take(places).to_pylist())
                return sets
        return Counter({"train or validation": hits.rows})
