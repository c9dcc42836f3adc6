"""Finding an id's rows in the datasets, a chunk at a time.

A validation or holdout table has no ids. Its rows are those with the content of the id's rows in
the table that `Store.link_ids` has paired with it. Any other table without ids is paired with one
that has them only if all their rows agree.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pyarrow.compute as pc

from orchestrator.errors import DamagedError
from orchestrator.events import Listener, Progress
from orchestrator.exact.arrays import I64, U64, Mask
from orchestrator.ingest.keys import content_hashes
from orchestrator.records.schema import ChunkRef, Dataset, Schema
from orchestrator.runs.erasure.sought import Sought
from orchestrator.store.chunks import Chunk, chunk_words, read_chunk
from orchestrator.store.store import Store
from orchestrator.tables.values.categories import respelled

_THREADS = 4
_Key = tuple[str, bool]
"""A column's name, and whether it is stored as text."""


@dataclass
class Hits:
    """The id's rows in one dataset."""

    dataset: Dataset
    places: dict[ChunkRef, I64] = field(default_factory=dict)
    columns: Counter[str] = field(default_factory=Counter)
    """The number of rows that have it in each column."""

    @property
    def rows(self) -> int:
        return sum(map(len, self.places.values()))

    def add(self, ref: ChunkRef, places: I64) -> None:
        self.places[ref] = np.union1d(self.places.get(ref, places), places)


@dataclass
class RowSearch:
    store: Store
    sought: Sought
    columns: Collection[str] | None
    """The columns to look in, in lower case. By default, all that are stored as text."""
    id_columns: Collection[str]
    """The columns to look in even where they are stored as numbers."""
    hits: dict[str, Hits] = field(default_factory=dict)
    similar: set[str] = field(default_factory=set)
    unread: set[str] = field(default_factory=set)
    """The datasets that could not be searched whole."""

    def places_in(self, schema: Schema) -> list[int]:
        """Return the positions of the columns to look in."""
        texts = {column.name for column in schema.columns if column.is_text}
        numbers = self.id_columns if self.sought.number is not None else ()
        return [
            at
            for at, column in enumerate(schema.columns)
            if self.columns is None or column.name.casefold() in self.columns
            if column.is_text or (column.name.casefold() in numbers and column.name not in texts)
        ]

    def sees(self, dataset: Dataset) -> bool:
        """Tell whether a dataset has a column for the id, or has been found to hold it."""
        schema = dataset.table_schema
        names = (schema.columns[at].name.casefold() for at in self.places_in(schema))
        return dataset.id in self.hits or any(name in self.id_columns for name in names)

    def search(self, datasets: Iterable[Dataset], present: set[str], listener: Listener) -> None:
        """Look for the id in those of the datasets' chunks that are `present`."""
        chunks = [
            (dataset, places, ref)
            for dataset in datasets
            for places in filter(None, [self.places_in(dataset.table_schema)])
            for ref in dataset.chunks
            if ref.id in present
        ]
        with ThreadPoolExecutor(_THREADS) as pool:
            for done, found in enumerate(pool.map(lambda job: self._in_chunk(*job), chunks)):
                dataset, _, ref = chunks[done]
                for column, places in found.items():
                    hits = self.hits.setdefault(dataset.id, Hits(dataset))
                    hits.add(ref, places)
                    hits.columns[column] += len(places)
                listener(Progress("Searching", done + 1, len(chunks)))

    def _in_chunk(self, dataset: Dataset, places: list[int], ref: ChunkRef) -> dict[str, I64]:
        schema = dataset.table_schema
        try:
            are_texts = all(schema.columns[at].is_text for at in places)
            if are_texts and not self.sought.resembled_by(chunk_words(self.store, ref)).any():
                return {}
            chunk = read_chunk(self.store, ref, schema)
        except DamagedError:
            self.unread.add(dataset.id)
            return {}
        found = ((schema.columns[at].name, self._in_column(chunk, at)) for at in places)
        return {name: np.flatnonzero(rows) for name, rows in found if rows.any()}

    def _in_column(self, chunk: Chunk, at: int) -> Mask:
        if at not in chunk.vocabularies:
            values = chunk.others[at] if at in chunk.others else chunk.features[:, at]
            return np.asarray(values == self.sought.number)
        words = chunk.vocabularies[at]
        is_id = self.sought.among(words)
        self.similar.update(words.filter(self.sought.resembled_by(words) & ~is_id).to_pylist())
        return np.append(is_id, False)[chunk.codes(at)]

    def follow(self, links: Iterable[tuple[str, str]], datasets: Mapping[str, Dataset]) -> None:
        """Add the copies of the rows that were found, in the other tables with the same rows."""
        families = defaultdict(list)
        for scored, with_ids in links:
            families[scored].append(with_ids)
        for scored, others in families.items():
            family = [datasets[id] for id in (scored, *others)]
            self._align(family, list(_places(datasets[scored].table_schema)))
        for holder in list(self.hits.values()):
            for dataset in datasets.values():
                if dataset.rows == holder.dataset.rows and not self.sees(dataset):
                    with suppress(DamagedError):
                        common = self._columns_that_pair(holder, dataset)
                        if common:
                            self._align([holder.dataset, dataset], common)

    def _columns_that_pair(self, holder: Hits, other: Dataset) -> list[_Key] | None:
        """Return the columns of both tables, if all rows agree in them and they tell the id's."""
        schema = other.table_schema
        ours, theirs = _places(holder.dataset.table_schema), _places(schema)
        common = [key for key in theirs if key in ours]
        has_feature = schema.sparse or any(theirs[key] < len(schema.features) for key in common)
        if not has_feature or schema.sparse != holder.dataset.table_schema.sparse:
            return None
        wanted = np.array(list(self._found(holder.dataset, common)), np.uint64)

        def tally(dataset: Dataset) -> tuple[int, int]:
            total = alike = 0
            for hashes in (self._contents(dataset, ref, common) for ref in dataset.chunks):
                total += int(hashes.sum())
                alike += int(np.isin(hashes, wanted).sum())
            return total % 2**64, alike

        total, alike = tally(other)
        is_certain = alike == holder.rows or len(common) == len(theirs)
        return common if alike and is_certain and tally(holder.dataset) == (total, alike) else None

    def _align(self, family: list[Dataset], columns: list[_Key]) -> None:
        """Take from each of some tables with the same rows those that any of them has given."""
        try:
            found = [Counter(self._found(dataset, columns)) for dataset in family]
            wanted = reduce(Counter.__or__, found)
            for dataset, counts in zip(family, found, strict=True):
                self._take(dataset, wanted - counts, columns)
        except (DamagedError, KeyError):
            self.unread.add(family[0].id)

    def share(self, datasets: Iterable[Dataset]) -> None:
        """Add the rows that were found to each dataset that has the same chunk, ids or not."""
        found = defaultdict(list)
        for hits in self.hits.values():
            for ref, places in hits.places.items():
                found[ref].append(places)
        for dataset in datasets:
            for ref in filter(found.__contains__, dataset.chunks):
                self.hits.setdefault(dataset.id, Hits(dataset)).add(ref, np.concatenate(found[ref]))

    def numbers(self) -> Iterator[np.float32]:
        """Yield the values of the dense features in the rows that were found."""
        for hits in self.hits.values():
            schema = hits.dataset.table_schema
            for ref, places in () if schema.sparse else hits.places.items():
                yield from read_chunk(self.store, ref, schema).features[places].flat

    def _contents(self, dataset: Dataset, ref: ChunkRef, columns: list[_Key]) -> U64:
        """Hash each row's `columns`. Training and scoring may have spelled their codes apart."""
        schema = dataset.table_schema
        chunk, places = read_chunk(self.store, ref, schema), _places(schema)
        words = {at: respelled(words) for at, words in chunk.vocabularies.items()}
        words |= {at: pc.utf8_ltrim(words[at], "0") for at in schema.positions("group")}
        return content_hashes(
            replace(chunk, vocabularies=words), schema, map(places.__getitem__, columns)
        )

    def _found(self, dataset: Dataset, columns: list[_Key]) -> Iterator[int]:
        for ref, places in self.hits.get(dataset.id, Hits(dataset)).places.items():
            yield from self._contents(dataset, ref, columns)[places].tolist()

    def _take(self, dataset: Dataset, lacking: Counter[int], columns: list[_Key]) -> None:
        """Take a row for each content. Its lookalikes are other people's, and stay."""
        hits = self.hits.get(dataset.id, Hits(dataset))
        for ref in reversed(dataset.chunks):  # the last of equal rows leaves no gap in `occurrence`
            if not lacking.total():
                break
            hashes = self._contents(dataset, ref, columns)
            alike = np.flatnonzero(np.isin(hashes, np.array(list(lacking), np.uint64)))
            taken = []
            for place in np.setdiff1d(alike, hits.places.get(ref, []))[::-1]:
                if lacking[int(hashes[place])]:
                    lacking[int(hashes[place])] -= 1
                    taken.append(place)
            if taken:
                self.hits.setdefault(dataset.id, hits).add(ref, np.array(taken))
        if lacking.total():
            self.unread.add(dataset.id)


def _places(schema: Schema) -> dict[_Key, int]:
    """Return where each column is. Of one that is stored twice alike, the first is taken."""
    numbered = reversed(list(enumerate(schema.columns)))
    return {(column.name, column.is_text): at for at, column in numbered}
