"""Surveying one part of a source: its rows, and the types and spellings in each column."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers import parquet
from orchestrator.tables.readers.formats import READERS, stored_batches
from orchestrator.tables.readers.frames import DASK_FRAME
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.values import cells, lists, sparse
from orchestrator.tables.values.cells import Spelling
from orchestrator.tables.values.lists import SparkNames, spark_names

_PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,18})$"
_PRINTED = re.compile(r"\[\s*-?\d[-+\d.e]*,?\s+-?\d[^\]]*\]$|\{'type': [01], 'size'")


@dataclass
class Evidence:
    """The types and spellings that have been seen in one column."""

    types: dict[pa.DataType, str] = field(default_factory=dict)
    """Each type seen in typed files and frames, and the first part that has it."""
    counts: Counter[Spelling] = field(default_factory=Counter)
    """The number of cells of delimited text in each spelling."""
    examples: dict[Spelling, tuple[str, str]] = field(default_factory=dict)
    """The place and the text of the first cell in each spelling."""
    whole: bool = True
    """Whether all those cells are whole numbers, such as 007 or 3.0."""
    plain: bool = True
    """Whether they all survive a round trip through int64."""
    reading: Reading | None = None
    """The options that the text was read with."""
    length: tuple[int, str] | None = None
    """The length and the place of the first list or vector, if the rows have been read."""
    printed: bool = False
    """Whether a Dask frame's first text looks like a list or a vector that was turned into text."""
    spark_names: dict[SparkNames, str] = field(default_factory=dict)
    """Each way in which Spark names a vector's positions, and the first part that has it."""

    def add(self, other: "Evidence") -> None:
        self.types = self.types | other.types | self.types
        self.examples = self.examples | other.examples | self.examples
        self.counts += other.counts
        self.whole &= other.whole
        self.plain &= other.plain
        self.reading = self.reading or other.reading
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
    skipped: int = 0
    """The number of lines that held nothing but separators."""
    index: set[str] = field(default_factory=set)
    unread: Reading | None = None
    """If only the part's metadata has been read, the options to read its rows with."""


def survey(part: Part, table: pa.Table | None, reading: Reading) -> Survey:
    describe = READERS[part.format].describe if table is None else None
    if describe:
        types, rows, pieces, index = describe(part)
        found = Survey(part, _evidence_of_types(types, part), rows, pieces, index=index)
        found.unread = reading
    else:
        found = Survey(part, {}, 0, [part])
        for batch in stored_batches(part, table, reading, []):
            _add_batch(found, batch, reading)
    _add_spark_names(found, table)
    for name, value in part.keys:
        if name not in found.columns:
            cell = Batch(part, pa.table({name: pa.array([value], pa.large_string())}), 0)
            found.columns[name] = _evidence_of_text(cell, name, reading)
            for spelling in found.columns[name].counts:
                found.columns[name].counts[spelling] = max(found.rows, 1)
    return found


def refuse_empty(name: str, surveys: list[Survey]) -> None:
    if not any(found.rows for found in surveys):
        raise InputError(f"{name}: the table has no rows.")


def _add_batch(found: Survey, batch: Batch, reading: Reading) -> None:
    table = batch.table
    found.rows += table.num_rows
    found.skipped += batch.skipped
    width = sparse.width_of(table.schema)
    if width is not None:
        found.width, table = max(found.width or 0, width), table.drop_columns(sparse.COLUMN)
    if batch.part.is_untyped:
        seen = {name: _evidence_of_text(batch, name, reading) for name in table.column_names}
    else:
        columns = zip(table.column_names, table.columns, strict=True)
        types = {name: c.type if c.null_count < len(c) else pa.null() for name, c in columns}
        seen = _evidence_of_types(types, batch.part)
        for name, type in types.items():
            if lists.has_positions(type):
                seen[name].length = first_length(batch, name)
            elif batch.part.location == DASK_FRAME and pa.types.is_large_string(type):
                seen[name].printed = bool(_PRINTED.match(pc.first(table[name]).as_py()))
    for name, evidence in seen.items():
        if not parquet.UNNAMED_INDEX.fullmatch(name):
            found.columns.setdefault(name, Evidence()).add(evidence)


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
    return {
        name: Evidence({} if pa.types.is_null(type) else {type: part.name})
        for name, type in types.items()
    }


def _evidence_of_text(batch: Batch, name: str, reading: Reading) -> Evidence:
    text = cells.clean(batch.table[name], reading)
    distinct, counts = pc.value_counts(text).flatten()
    evidence = Evidence(reading=reading)
    whole = r"^-?\d+$" if reading.decimal == "," else cells.WHOLE  # 1.000 can be a thousand
    for spelling, mask in cells.spellings(distinct, reading).items():
        if mask.any():
            values = distinct.filter(mask)
            row = batch.first_row + pc.index(text, values[0]).as_py()
            evidence.counts[spelling] = int(counts.to_numpy()[mask].sum())
            evidence.examples[spelling] = (batch.part.place(row), values[0].as_py())
            evidence.whole &= not pc.match_substring_regex(values, whole).false_count
    evidence.plain = _survive_int64(distinct)
    return evidence


def _survive_int64(text: pa.Array) -> bool:
    if not pc.match_substring_regex(text, _PLAIN_INTEGER).false_count:
        with suppress(pa.ArrowInvalid):
            text.cast(pa.int64())
            return True
    return False
