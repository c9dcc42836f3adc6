"""Running a query on PostgreSQL or SQLite, read-only, and streaming its rows into Parquet files.

A database may give other rows each time that it is asked, and a source is read more than once.
"""

import os
import re
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from decimal import Decimal
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from orchestrator.errors import InputError, StoreError, first_line, quoted
from orchestrator.records.locations import is_url, join, public, without_secrets
from orchestrator.records.workflow import Source, Use
from orchestrator.tables.readers.parts import (
    BATCH_CELLS,
    Part,
    SourceVersion,
    check_distinct,
    require_extra,
)

FETCH_CELLS = 2**18
"""How many cells are held as Python objects at once."""

Create = Callable[[str], AbstractContextManager[IO[bytes]]]
_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")
_ESCAPED = re.compile(r"([^/?@]*@)?[^/?@]*(/[^?@]*)?(\?\w+=[^@]*)?")
_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
_SQLITE_OUTAGES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")
_POSTGRES_OUTAGES = ("08", "40", "53", "55P03", "57P", "58")
"""The SQLSTATEs of a lost connection, a conflict, a lack of resources, a lock and a shutdown."""
_FLOAT_DIGITS = 15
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
    whole = SourceVersion(database_name(location), "sql", query=source.query)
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
    with execute(location, query, source.use) as cursor:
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
        self._as_released = source.use.released
        self._keeps_markers = source.missing_in == "features" and not self._as_released
        self._kind: type | None = None

    def array(self, values: Sequence[Any], first_row: int) -> pa.Array:
        types, markers = set(map(type, values)), []
        if str in types:  # SQLite imports an empty cell as text, also into a column of numbers
            if self._keeps_markers:
                markers = [v if type(v) is str and v and v in self._blank else None for v in values]
            values = [None if type(v) is str and v in self._blank else v for v in values]
            types = set(map(type, values))
        array = self._typed(values, types, first_row)
        if any(markers) and self._kind is not bytes:  # the role decides whether they are missing
            return pc.coalesce(pa.array(markers), array.cast(pa.string()))
        return array

    def _typed(self, values: Sequence[Any], types: set[type], first_row: int) -> pa.Array:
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
        """Keep a declared scale. With none, round no number, since it may be an id."""
        if self._precision and 0 <= (self._scale or 0) <= self._precision <= 38:
            return pa.array(values, pa.decimal128(self._precision, self._scale or 0))
        present = [value for value in values if value is not None]
        if all(abs(value) < 10**38 and value == int(value) for value in present):
            return pa.array([v if v is None else int(v) for v in values], pa.decimal128(38, 0))
        is_long = any(len(str(value)) > _FLOAT_DIGITS for value in present)
        if is_long and not self._as_released:
            with suppress(pa.ArrowInvalid, TypeError):  # over 76 digits, or infinite
                return pa.array(values)
            if any(value.is_finite() and abs(value) > 2**53 for value in present):
                return pa.array([None if v is None else f"{v:f}" for v in values])
        return pa.array(
            [value if value is None else float(value) for value in values], pa.float64()
        )


def is_database(location: str) -> bool:
    if is_url(location):
        return bool(_POSTGRES.match(location))
    if not (os.path.isfile(location) and os.access(location, os.R_OK)):
        return False
    with open(location, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def database_name(location: str) -> str:
    """Return what to call a database. A URL whose password may not be told apart is refused."""
    if (scheme := _POSTGRES.match(location)) and not _ESCAPED.fullmatch(location, scheme.end()):
        raise InputError(
            "The database's URL is ambiguous. In its user and password, write @ as %40, / as %2F "
            "and ? as %3F, or leave the password to PGPASSWORD or ~/.pgpass."
        )
    return public(location)


def refused_query(query: str, remedy: str) -> InputError:
    """Return the error for a manifest's query. It shows the whole query, for the user to judge."""
    return InputError(
        "The run recorded a query, and none is run unasked: even a SELECT can call functions that "
        f"change a database. {remedy} The query is {quoted(query, len(query))}."
    )


def execute(location: str, query: str, use: Use) -> AbstractContextManager[Any]:
    """Return a context that runs the query, and gives a DB-API cursor over its rows."""
    if not is_database(location):
        # Other ways to name a database hold passwords in places that we do not know.
        shown = "the path" if re.search("[=@;]", public(location)) else public(location)
        raise InputError(
            f"A query needs a postgresql:// URL or a SQLite file, and {shown} is neither."
        )
    return _postgres(location, query, use) if is_url(location) else _sqlite(location, query)


@contextmanager
def _sqlite(path: str, query: str) -> Iterator[Any]:
    def authorize(action: int, table: str | None, *details: object) -> int:
        # Opening the file read-only does not stop ATTACH or VACUUM INTO from making others.
        allowed = action in (*_READS, sqlite3.SQLITE_RECURSIVE)
        # SQLite asks for this when it first uses a function such as json_each, and writes nothing.
        allowed |= (action, table) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as connection:
            connection.set_authorizer(authorize)
            yield connection.execute(query)
    except sqlite3.Error as error:
        hint = " It may only read." if "authoriz" in str(error) else ""
        outage = getattr(error, "sqlite_errorname", "").startswith(_SQLITE_OUTAGES)
        ours = StoreError if outage else InputError
        raise ours(f"The query on {path} failed: {_cause(error)}.{hint}") from None


@contextmanager
def _postgres(url: str, query: str, use: Use) -> Iterator[Any]:
    name, url = database_name(url), _POSTGRES.sub("postgresql://", url, count=1)
    require_extra("psycopg", "sql", f"{name} is a PostgreSQL database")
    import psycopg

    from orchestrator.tables.readers import postgres

    try:
        options: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, ValueError):  # its message quotes the URL
        raise InputError(f"The URL of {name} has an unknown option or a stray %.") from None
    if "PGCONNECT_TIMEOUT" not in os.environ:
        options.setdefault("connect_timeout", 20)
    options["client_encoding"] = "utf8"
    connection = None
    try:
        with closing(psycopg.connect(**options)) as connection:
            connection.read_only = True
            with postgres.execute(connection, query, use) as cursor:
                yield cursor
    except psycopg.Error as error:
        cause = _cause(error)
        password = options.get("password")
        if password:
            cause = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", cause)
        if error.sqlstate or not isinstance(error, psycopg.OperationalError):
            outage = (error.sqlstate or "").startswith(_POSTGRES_OUTAGES)
        else:
            outage = connection is not None or _takes_no_connections(error, options)
        ours = StoreError if outage else InputError
        raise ours(f"The query on {name} failed: {cause}.") from None


def _takes_no_connections(error: Exception, options: dict[str, Any]) -> bool:
    """Tell a server that is down or full from a wrong login. libpq has no SQLSTATE for either."""
    from psycopg import conninfo, errors, pq

    if isinstance(error, errors.ConnectionTimeout):
        return True
    if re.search("too many (clients|connections)|connection slots", str(error)):
        return True
    answer = pq.PGconn.ping(conninfo.make_conninfo(**options).encode())
    return answer in (pq.Ping.REJECT, pq.Ping.NO_RESPONSE)


def _cause(error: Exception) -> str:
    return without_secrets(first_line(error)).rstrip(".")
