"""What a column means, which its stored form, a float or a text, no longer tells."""

from collections.abc import Iterable
from typing import Any, Literal

from orchestrator.records.base import Record
from orchestrator.records.workflow import Reading

Holds = Literal[
    "number",
    "boolean",
    "text",
    "integer code",
    "decimal code",
    "date",
    "time",
    "zoned time",
    "duration",
    "vector",
]


class ColumnType(Record):
    """A column's logical type. Every later table and literal is held to it."""

    holds: Holds
    date_format: str | None = None
    """How its dates were written, if they came as text and only its cells told."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of its numbers, if they came as text and only its cells told."""
    names: list[str] | None = None
    """The names of a vector's positions."""
    local: Literal[True] | None = None
    """Whether its zone is another than UTC, so that a literal without one has two meanings."""

    @property
    def spelling(self) -> dict[str, str]:
        """The reading options that only its cells told."""
        own = {"date_format": self.date_format, "decimal": self.decimal}
        return {key: value for key, value in own.items() if value}

    def reading(self, options: Reading) -> Reading:
        """Return the options that read this column's text."""
        return options.model_copy(update=self.spelling) if self.spelling else options


Types = dict[str, ColumnType]
"""The type of each stored or filtered column. A list has one, and so has a categorical position."""


def agreed(tables: Iterable[Types | None]) -> Types | None:
    """Return the first table's types, but for those that another with the same rows contradicts.

    Times in UTC and times with no zone, for example, are stored alike and have one dataset id.
    """
    recorded = [types for types in tables if types]
    if not recorded:
        return None
    first, *others = recorded
    return {
        name: type
        for name, type in first.items()
        if all(_meaning(other.get(name, type)) == _meaning(type) for other in others)
    }


def plain_types(types: Types | None) -> dict[str, Any]:
    return {name: type.plain() for name, type in (types or {}).items()}


def _meaning(type: ColumnType | None) -> object:
    return type and (type.holds.replace("decimal", "integer"), type.names)
