"""Running a query on PostgreSQL or SQLite, read-only, with a cursor that streams."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, StoreError, first_line, quoted
from orchestrator.records.locations import is_url, public, without_secrets
from orchestrator.tables.readers.parts import require_extra

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")
_ESCAPED = re.compile(r"([^/?@]*@)?[^/?@]*(/[^?@]*)?(\?\w+=[^@]*)?")
_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
_SQLITE_OUTAGES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")
_POSTGRES_OUTAGES = ("08", "40", "53", "55P03", "57P", "58")
"""The SQLSTATEs of a lost connection, a conflict, a lack of resources, a lock and a shutdown."""
_AS_TEXT = ("uuid", "json", "jsonb", "time", "timetz", "inet", "cidr")


def is_database(location: str) -> bool:
    if is_url(location):
        return bool(_POSTGRES.match(location))
    if not (os.path.isfile(location) and os.access(location, os.R_OK)):
        return False
    with open(location, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def name_of(location: str) -> str:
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


def execute(location: str, query: str) -> AbstractContextManager[Any]:
    """Return a context that runs the query, and gives a DB-API cursor over its rows."""
    if not is_database(location):
        # Other ways to name a database hold passwords in places that we do not know.
        shown = "the path" if re.search("[=@;]", public(location)) else public(location)
        raise InputError(
            f"A query needs a postgresql:// URL or a SQLite file, and {shown} is neither."
        )
    return _postgres(location, query) if is_url(location) else _sqlite(location, query)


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
def _postgres(url: str, query: str) -> Iterator[Any]:
    name, url = name_of(url), _POSTGRES.sub("postgresql://", url, count=1)
    require_extra("psycopg", "sql", f"{name} is a PostgreSQL database")
    import psycopg
    from psycopg.types.string import TextLoader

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
            # With these, the server's settings neither round a float nor change how times parse.
            connection.execute(
                "SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO; "
                "SET LOCAL IntervalStyle = postgres"
            )
            for type in _AS_TEXT:
                connection.adapters.register_loader(type, TextLoader)
            # The server holds a named cursor's rows, and takes only one SELECT for it.
            with connection.cursor("orchestrator") as cursor:
                yield cursor.execute(query.encode())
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
