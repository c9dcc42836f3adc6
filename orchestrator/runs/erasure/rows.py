"""Finding an id's rows in the datasets, a chunk at a time.

A validation or holdout table has no ids. Its rows are those with the content of the id's rows in
the table that `Store.link_ids` has paired with it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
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

THREADS = 4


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

    def search(self, datasets: Iterable[Dataset], present: set[str], listener: Listener) -> None:
        """Look for the id in those of the datasets' chunks that are `present`."""
        chunks = [
            (dataset, places, ref)
            for dataset in datasets
            for places in filter(None, [self.places_in(dataset.table_schema)])
            for ref in dataset.chunks
            if ref.id in present
        ]
        with ThreadPoolExecutor(THREADS) as pool:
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
        """Add the copies of the rows that were found, in the tables that are linked to theirs."""
        families = defaultdict(list)
        for scored, with_ids in links:
            families[scored].append(with_ids)
        for scored, others in families.items():
            family = [datasets[id] for id in (scored, *others)]
            contents = partial(self._contents, datasets[scored].table_schema)
            try:
                found = [Counter(self._found(dataset, contents)) for dataset in family]
                wanted = Counter[int]()
                for counts in found:
                    wanted |= counts
                for dataset, counts in zip(family, found, strict=True):
                    self._take(dataset, wanted - counts, contents)
            except DamagedError:
                self.unread.add(scored)

    def share(self, datasets: Iterable[Dataset]) -> None:
        """Add the rows that were found to each dataset that has the same chunk, ids or not."""
        found = defaultdict(list)
        for hits in self.hits.values():
            for ref, places in hits.places.items():
                found[ref].append(places)
        for dataset in datasets:
            for ref in filter(found.__contains__, dataset.chunks):
                self.hits.setdefault(dataset.id, Hits(dataset)).add(ref, np.concatenate(found[ref]))

    def _contents(self, scored: Schema, dataset: Dataset, ref: ChunkRef) -> U64:
        """Hash the columns that a scored table has. With its ids, its codes may be respelled."""
        schema = dataset.table_schema
        chunk = read_chunk(self.store, ref, schema)
        words = {at: respelled(words) for at, words in chunk.vocabularies.items()}
        words |= {at: _without_zeros(words[at]) for at in schema.positions("group")}
        return content_hashes(
            replace(chunk, vocabularies=words), schema, range(len(scored.columns))
        )

    def _found(self, dataset: Dataset, contents: "partial[U64]") -> Iterator[int]:
        for ref, places in self.hits.get(dataset.id, Hits(dataset)).places.items():
            yield from contents(dataset, ref)[places].tolist()

    def _take(self, dataset: Dataset, lacking: Counter[int], contents: "partial[U64]") -> None:
        """Take a row for each content. Its lookalikes are other people's, and stay."""
        hits = self.hits.get(dataset.id, Hits(dataset))
        for ref in reversed(dataset.chunks):  # the last of equal rows leaves no gap in `occurrence`
            if not lacking.total():
                break
            hashes = contents(dataset, ref)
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


def _without_zeros(words: pa.Array) -> pa.Array:
    return pc.utf8_ltrim(words, "0")
