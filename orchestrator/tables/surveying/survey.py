"""Surveying one part of a source: its rows, and the types and spellings in each column."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers import joining, parquet
from orchestrator.tables.readers.formats import READERS, read, stored_batches
from orchestrator.tables.readers.frames import DASK_FRAME
from orchestrator.tables.readers.kept import keep, pieces_of
from orchestrator.tables.readers.parts import Batch, Part, in_other_case
from orchestrator.tables.readers.threads import in_threads
from orchestrator.tables.surveying.counting import numbers_in, tally_of, tally_of_numbers
from orchestrator.tables.surveying.indexes import SavedIndexes
from orchestrator.tables.surveying.tally import Tally
from orchestrator.tables.surveying.totals import Cells, Excerpt, Totals, cells_of, grand_total
from orchestrator.tables.values import cells, lists, sparse, texts
from orchestrator.tables.values.lists import SparkNames, spark_names

_PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,18})$"
_HEAD = 1024
_PRINTED = re.compile(r"\[\s*-?\d[-+\d.e]*,?\s+-?\d[^\]]*\]$|\{'type': [01], 'size'")


@dataclass
class Evidence:
    """The types and spellings that have been seen in one column."""

    types: dict[pa.DataType, str] = field(default_factory=dict)
    """Each type seen in typed files and frames, and the first part that has it."""
    text: Tally | None = None
    """The spellings in delimited text and in the names of folders."""
    whole: bool = True
    """Whether all those cells are whole numbers, such as 007 or 3.0."""
    plain: bool = True
    """Whether they all survive a round trip through int64."""
    length: tuple[int, str] | None = None
    """The length and the place of the first list or vector, if the rows have been read."""
    printed: bool = False
    """Whether a Dask frame's first text looks like a list or a vector that was turned into text."""
    spark_names: dict[SparkNames, str] = field(default_factory=dict)
    """Each way in which Spark names a vector's positions, and the first part that has it."""

    @property
    def has_typed_text(self) -> bool:
        return any(map(is_typed_text, self.types))

    def add(self, other: "Evidence") -> None:
        self.types = self.types | other.types | self.types
        if other.text:
            self.text = self.text or Tally()
            self.text.add(other.text)
        self.whole &= other.whole
        self.plain &= other.plain
        self.length = self.length or other.length
        self.printed |= other.printed
        self.spark_names = self.spark_names | other.spark_names | self.spark_names


@dataclass
class Survey:
    """The columns and the number of rows that one file or in-memory part holds."""

    part: Part
    columns: dict[str, Evidence]
    rows: int
    pieces: list[Part]
    """The part, cut into pieces of a size that suits one task."""
    width: int | None = None
    """For sparse data, one more than the highest feature index."""
    indexes: SavedIndexes = field(default_factory=SavedIndexes)
    unread: Reading | None = None
    """If a typed part's cells have not been looked at, the options to read them with."""
    table: Any = None
    """The rows of a part that is in memory: an Arrow table, or its future if a worker has it."""
    excerpt: Excerpt | None = None

    def match_case(self, wanted: Collection[str]) -> bool:
        """Rename the columns that are wanted in another letter case. Return whether any is."""
        new = in_other_case(self.columns, wanted)
        if new:
            self.columns = {new.get(name, name): seen for name, seen in self.columns.items()}
        return bool(new)


class _Look(NamedTuple):
    batch: Batch
    seen: dict[str, Evidence]
    summed: dict[str, Cells]
    piece: Part


def survey_each(parts: Sequence[Part], reading: Reading) -> list[Survey]:
    """Survey files. What is seen in small CSV files that are joined counts for the first."""
    text = [part for part in parts if part.is_untyped]
    batches = (batch for part in text for batch in stored_batches(part, None, reading, []))
    looks = groupby(_looks(batches, reading, parts[0].threads), lambda look: look.batch.part)
    found = {part: survey(part, None, reading, own) for part, own in looks}
    return [found.get(part) or survey(part, None, reading) for part in parts]


def _looks(batches: Iterator[Batch], reading: Reading, threads: int) -> Iterator[_Look]:
    def look_at(run: list[Batch]) -> list[_Look]:
        whole, looks, start = joining.joined(run), [], 0
        seen, summed, parsed = _look(whole, reading, Totals(whole.part, reading))
        for batch in run:
            rows = slice(start, start + batch.table.num_rows)
            own = {name: Cells._make(each[rows] for each in summed[name]) for name in summed}
            seen = {name: Evidence() for name in seen} if start else seen
            looks.append(_Look(batch, seen, own, keep(batch, parsed if len(run) == 1 else None)))
            start = rows.stop
        return looks

    return chain.from_iterable(in_threads(look_at, joining.runs_of(batches), threads))


def survey(
    part: Part, table: pa.Table | None, reading: Reading, looks: Iterator[_Look] | None = None
) -> Survey:
    describe = READERS[part.format].describe if table is None else None
    totals = Totals(part, reading)
    if describe:
        types, rows, pieces, index = describe(part)
        found = Survey(part, _evidence_of_types(types, part), rows, pieces)
        found.indexes.read(pieces, list(types), index, reading)
        found.unread = reading
        totals.read(types, rows)
    else:
        found = Survey(part, {}, 0, [])
        looks = looks or _looks(stored_batches(part, table, reading, []), reading, part.threads)
        for batch, seen, summed, piece in looks:
            _add_batch(found, batch, reading, seen)
            totals.add(batch.table, summed)
            found.pieces.append(piece)
        found.pieces = pieces_of(part, found.pieces)
        if not part.is_untyped:
            found.unread, found.table = reading, table
    found.part, *found.pieces = totals.marked([part, *found.pieces])
    found.excerpt = totals.excerpt()
    _add_spark_names(found, table)
    for name, value in part.keys:
        if name not in found.columns:
            cell = Batch(part, pa.table({name: pa.array([value], pa.large_string())}), 0)
            found.columns[name] = _evidence_of_text(cell, name, reading, max(found.rows, 1))[0]
    return found


def tally_typed_text(
    piece: Part, table: pa.Table | None, reading: Reading, names: list[str]
) -> dict[str, Tally]:
    """Tally columns that are typed as text, each only until it is plainly words."""
    tallies = {name: Tally(reading) for name in names}
    for batch in read(piece, table, reading, names) if names else ():
        for start, rows in ((0, _HEAD), (_HEAD, None)):
            some = Batch(batch.part, batch.table.slice(start, rows), batch.first_row + start)
            for name, tally in tallies.items():
                if some.table.num_rows and not tally.is_wordy:
                    tally.add(_tally_typed(some, name, reading))
        if all(tally.is_wordy for tally in tallies.values()):
            break
    return tallies


def _tally_typed(batch: Batch, name: str, reading: Reading) -> Tally:
    column = batch.table[name]
    is_coded = pa.types.is_dictionary(column.type)
    column = cells.clean(column, reading) if is_coded else column.cast(pa.large_string())
    given, counts = pc.value_counts(column).flatten()
    distinct = cells.trimmed(cells.clean(given, reading), reading)

    def place(cell: pa.Scalar) -> str:
        row = pc.index(column, given[pc.index(distinct, cell).as_py()]).as_py()
        return batch.part.place(batch.first_row + row)

    return tally_of(distinct, counts.to_numpy(), reading, place, typed=True)


def is_typed_text(type: pa.DataType) -> bool:
    values = type.value_type if pa.types.is_dictionary(type) else type
    return str(values).removeprefix("large_").startswith("string")


def refuse_empty(name: str, surveys: list[Survey]) -> None:
    if not any(found.rows for found in surveys):
        raise InputError(f"{name}: the table has no rows.")


def refuse_grand_total(surveys: Sequence[Survey]) -> None:
    """Refuse a row that adds up all parts. `survey` has seen to the totals of each alone."""
    excerpts = [found.excerpt for found in surveys if found.excerpt]
    total = grand_total(excerpts) if len(excerpts) == len(surveys) > 1 else None
    if total:
        at, row = total
        piece = surveys[at].pieces[0]
        raise piece.totals_error(piece.first_row + row, excerpts[at].reading)


def _look(
    batch: Batch, reading: Reading, totals: Totals
) -> tuple[dict[str, Evidence], dict[str, Cells], dict[str, pa.Array]]:
    """Return what a batch shows, its cells for `totals`, and the columns that were parsed.

    Threads may call this in any order.
    """
    table, seen, summed, parsed = batch.table, {}, {}, {}
    if sparse.width_of(table.schema) is not None:
        table = table.drop_columns(sparse.COLUMN)
    if batch.part.is_untyped:
        wanted = totals.wanted(batch)
        for name in table.column_names:
            seen[name], values = _evidence_of_text(batch, name, reading)
            if values is not None:
                parsed[name] = values
            if name in wanted:
                summed[name] = cells_of(table[name], reading, values)
        return seen, summed, parsed
    columns = zip(table.column_names, table.columns, strict=True)
    types = {name: c.type if c.null_count < len(c) else pa.null() for name, c in columns}
    seen = _evidence_of_types(types, batch.part)
    for name, type in types.items():
        if lists.has_positions(type):
            seen[name].length = first_length(batch, name)
        elif batch.part.location == DASK_FRAME and pa.types.is_large_string(type):
            seen[name].printed = bool(_PRINTED.match(pc.first(table[name]).as_py()))
    return seen, summed, parsed


def _add_batch(found: Survey, batch: Batch, reading: Reading, seen: dict[str, Evidence]) -> None:
    found.rows += batch.table.num_rows
    width = sparse.width_of(batch.table.schema)
    if width is not None:
        found.width = max(found.width or 0, width)
    for name, evidence in seen.items():
        if name in found.columns:
            found.columns[name].add(evidence)
        else:
            found.columns[name] = evidence
    found.indexes.observe(batch, reading)


def first_length(batch: Batch, name: str) -> tuple[int, str] | None:
    found = lists.first_length(batch.table[name])
    return found and (found[1], batch.part.place(batch.first_row + found[0]))


def _add_spark_names(found: Survey, table: pa.Table | None) -> None:
    vectors = {
        name for name, seen in found.columns.items() if any(map(lists.is_vector, seen.types))
    }
    if vectors and (table is not None or found.part.format == "parquet"):
        metadata = parquet.key_values(found.part) if table is None else table.schema.metadata
        for name, names in spark_names(metadata).items():
            if name in vectors:
                found.columns[name].spark_names[names] = found.part.name


def _evidence_of_types(types: dict[str, pa.DataType], part: Part) -> dict[str, Evidence]:
    place = part.name
    return {
        name: Evidence({} if pa.types.is_null(type) else {type: place})
        for name, type in types.items()
    }


def _evidence_of_text(
    batch: Batch, name: str, reading: Reading, times: int = 1
) -> tuple[Evidence, pa.Array | None]:
    """Return what a column's text shows, and any numbers or codes that were found on the way."""
    text = cells.clean(batch.table[name], reading)

    def place(cell: pa.Scalar) -> str:
        return batch.part.place(batch.first_row + pc.index(text, cell).as_py())

    parsed = numbers_in(text, reading) if times == 1 else None
    numbers = None if parsed is None else tally_of_numbers(text, parsed, reading, place)
    if numbers:
        tally, distinct = numbers
    else:
        distinct, places = texts.distinct_cells(text)
        tally = tally_of(distinct, times * np.bincount(places.to_numpy()), reading, place)
        if parsed is None and 2 * len(distinct) <= len(text):
            parsed = pa.DictionaryArray.from_arrays(places, distinct, safe=False)
    whole = "fraction" not in tally.traits
    if whole and (reading.symbols or set(tally.counts) - {"number"}):
        present = cells.without_usually_missing(distinct)
        whole = not pc.match_substring_regex(
            present, cells.whole_pattern(reading.decimal)
        ).false_count
    return Evidence(text=tally, whole=whole, plain=whole and _survive_int64(distinct)), parsed


def _survive_int64(text: pa.Array) -> bool:
    is_plain = not pc.match_substring_regex(text, _PLAIN_INTEGER).false_count
    return is_plain and texts.cast_to_first(text, [pa.int64()]) is not None
