"""Streaming a query's rows into Parquet files, which are then read like any others.

A database may give other rows each time that it is asked, and a source is read more than once.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from decimal import Decimal
from itertools import chain, groupby
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import InputError, first_line, quoted
from orchestrator.records.locations import join
from orchestrator.records.workflow import Source
from orchestrator.tables.readers import databases
from orchestrator.tables.readers.parts import BATCH_CELLS, Part, Whole, check_distinct

FETCH_CELLS = 2**18
"""How many cells are held as Python objects at once."""

Create = Callable[[str], AbstractContextManager[IO[bytes]]]
_NUMBERS = (int, float, Decimal)
_NOUNS = {int: "a number", str: "text", bytes: "a blob"}


def spool(source: Source, folder: str, create: Create) -> list[Part]:
    """Run the query once. `create` opens a file of a given name in `folder`, for writing."""
    assert source.query
    location, *others = source.path or [""]
    if others:
        raise InputError("A query needs one database, and not a list of paths.")
    if source.version is not None or source.schema_id is not None:
        raise InputError("A query has no version. Only Delta and Iceberg tables do.")
    whole = Whole(databases.name_of(location), "sql", query=source.query)
    parts: list[Part] = []
    with closing(_results(location, source.query, whole.name, source)) as results:
        rows, tables = 0, enumerate(results)
        for _, alike in groupby(tables, lambda t: (t[0] * FETCH_CELLS // BATCH_CELLS, t[1].schema)):
            name, first = f"{len(parts)}.parquet", next(alike)
            part = Part(join(folder, name), "parquet", number=len(parts), whole=whole, offset=rows)
            with create(name) as file, pq.ParquetWriter(file, first[1].schema) as writer:
                for _, table in chain([first], alike):
                    writer.write_table(table)
                    rows += table.num_rows
            parts.append(part)
    return parts


def _results(
    location: str, query: str, where: str, source: Source
) -> Generator[pa.Table, None, None]:
    """Yield the result. A failure midway is then the query's, and not that of the open file."""
    with databases.execute(location, query) as cursor:
        yield from _tables(cursor, where, source)


def _tables(cursor: Any, where: str, source: Source) -> Iterator[pa.Table]:
    """Yield at least one table. Each has the types that its own cells call for."""
    if not cursor.description:
        raise InputError(f"{where} gives no columns. It should be a SELECT.")
    names = [column[0] for column in cursor.description]
    check_distinct(names, where, "Rename them with AS")
    columns = [_Column(column, where, source) for column in cursor.description]
    row = 0
    while rows := cursor.fetchmany(max(FETCH_CELLS // len(names), 1)):
        cells = zip(columns, zip(*rows, strict=True), strict=True)
        yield pa.table([column.array(values, row) for column, values in cells], names)
        row += len(rows)
    if not row:
        yield pa.table([pa.nulls(0)] * len(names), names)


class _Column:
    """One column of a result. In SQLite each cell has a type of its own, so all are looked at."""

    def __init__(self, description: Sequence[Any], where: str, source: Source) -> None:
        self._name, self._where = description[0], where
        self._precision, self._scale = description[4:6]
        self._blank = {"", *(marker for marker in source.missing or () if isinstance(marker, str))}
        self._kind: type | None = None

    def array(self, values: Sequence[Any], first_row: int) -> pa.Array:
        types = set(map(type, values))
        if str in types:  # SQLite imports an empty cell as text, also into a column of numbers
            values = [None if type(v) is str and v in self._blank else v for v in values]
            types = set(map(type, values))
        types.discard(type(None))
        kinds = {int if kind in _NUMBERS else kind for kind in types}
        if kinds - {self._kind}:
            self._check_kinds(values, first_row)
        try:
            if Decimal in types:
                return self._decimals([v if v is None or not v.is_nan() else None for v in values])
            return pa.array(values, pa.float64() if float in types else None)
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"{self._where}, column {quoted(self._name)}: {first_line(error)}. "
                "Give it another type with CAST."
            ) from None

    def _check_kinds(self, values: Sequence[Any], first_row: int) -> None:
        for row, value in enumerate(values, first_row + 1):
            if value is not None:
                kind = int if type(value) in _NUMBERS else type(value)
                self._kind = self._kind or kind
                if kind is not self._kind:
                    now, before = (_NOUNS.get(k, k.__name__) for k in (kind, self._kind))
                    raise InputError(
                        f"{self._where}, row {row}, column {quoted(self._name)}: "
                        f"{quoted(str(value))} is {now}, but each earlier cell is {before}. "
                        "Give the column one type with CAST, or add the text to data.missing."
                    )

    def _decimals(self, values: list[Decimal | None]) -> pa.Array:
        """Keep a declared scale. With none, keep whole numbers exact, since they may be ids."""
        if self._precision and 0 <= (self._scale or 0) <= self._precision <= 38:
            return pa.array(values, pa.decimal128(self._precision, self._scale or 0))
        present = [value for value in values if value is not None]
        if all(abs(value) < 10**38 and value == int(value) for value in present):
            return pa.array([v if v is None else int(v) for v in values], pa.decimal128(38, 0))
        return pa.array(
            [value if value is None else float(value) for value in values], pa.float64()
        )
