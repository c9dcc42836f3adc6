"""A PostgreSQL session with fixed settings and types. Import this only if psycopg is installed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from psycopg import Connection, ServerCursor
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.string import TextLoader

from orchestrator.errors import InputError, quoted
from orchestrator.records.workflow import Use

_AS_TEXT = ("uuid", "json", "jsonb", "time", "timetz", "inet", "cidr")
_OUTPUT = {"extra_float_digits": "3", "DateStyle": "ISO", "IntervalStyle": "postgres"}
"""With these, the server neither rounds a float nor writes a time that psycopg cannot parse."""
_MEANING = {"TimeZone": "UTC", "timezone_abbreviations": "Default", "bytea_output": "hex"}
"""These decide what a query's literals and casts mean. The order of day and month stays the
session's, since a column of text has its database's."""
_TWO_WAYS = re.compile(r"'((0?[1-9]|1[012])[-./](?!\2\b)(?:0?[1-9]|1[012])[-./](?:\d\d){1,2})[' ]")
"""A date whose day and month could change places."""
_DOMAINS = "SELECT typname, typbasetype, typarray FROM pg_catalog.pg_type WHERE typtype = 'd'"


class _Money(Loader):
    def load(self, data: Buffer) -> Decimal:
        return Decimal(bytes(data).translate(None, b"$,").decode())


@contextmanager
def execute(connection: Connection[Any], query: str, use: Use) -> Iterator[ServerCursor[Any]]:
    """Run the query. A replay of an earlier release's run keeps the session that it is given."""
    _set(connection, _OUTPUT)
    for type in _AS_TEXT:
        connection.adapters.register_loader(type, TextLoader)
    has_other_money = False
    if not use.released:
        asked = "SELECT current_setting('DateStyle'), scale(1::money::numeric)"
        ((style, decimals),) = connection.execute(asked)
        if "MDY" not in style and (literal := _TWO_WAYS.search(query)):
            if not use.replaying:
                raise InputError(
                    f"The query has the date {quoted(literal[1])}, which this session (DateStyle "
                    f"{style}) and others read differently. Write it as YYYY-MM-DD, or set "
                    "PGDATESTYLE=MDY to read the month first."
                )
            _set(connection, {"DateStyle": "MDY"})  # no other order could have recorded it
        # Money is stored as a count of its smallest unit, which only lc_monetary names.
        has_other_money = decimals != 2
        _set(connection, _MEANING if has_other_money else _MEANING | {"lc_monetary": "C"})
        _register_loaders(connection)
    # The server holds a named cursor's rows, and takes only one SELECT for it.
    with connection.cursor("orchestrator") as cursor:
        cursor.execute(query.encode())
        if has_other_money:
            _refuse_money(cursor)
        yield cursor


def _set(connection: Connection[Any], settings: dict[str, str]) -> None:
    connection.execute("; ".join(f"SET LOCAL {n} = '{v}'" for n, v in settings.items()).encode())


def _register_loaders(connection: Connection[Any]) -> None:
    connection.adapters.register_loader("money", _Money)
    # The server reports a domain as its base type, but not in an array.
    for name, base, array in connection.execute(_DOMAINS).fetchall():
        if array:
            register_array(TypeInfo(name, base, array), connection)


def _refuse_money(cursor: ServerCursor[Any]) -> None:
    money = cursor.adapters.types["money"]
    for column in cursor.description or ():
        if column.type_code in (money.oid, money.array_oid):
            raise InputError(
                f"The query's column {quoted(column.name)} is money, and this session's "
                "lc_monetary has another unit than hundredths. Cast it to numeric to use that unit."
            )
