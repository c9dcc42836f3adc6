"""What a column means, which its stored form, a float or a text, no longer tells."""

from typing import Literal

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

    def reading(self, options: Reading) -> Reading:
        """Return the options that read this column's text."""
        own = {"date_format": self.date_format, "decimal": self.decimal}
        found = {key: value for key, value in own.items() if value}
        return options.model_copy(update=found) if found else options
