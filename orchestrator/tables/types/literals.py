"""Holding the values that filters and splits name to the type and the order of their column."""

import re

import pyarrow as pa

from orchestrator.errors import quoted
from orchestrator.records.column_types import ColumnType
from orchestrator.records.workflow import Reading
from orchestrator.tables.surveying.spelling import TIMES, kind_of_values, type_of_literal
from orchestrator.tables.values import cells, dates
from orchestrator.tables.values.cells import BadCell

Value = bool | int | float | str
_DURATION = ColumnType(holds="duration")
YEAR_OR_MONTH = re.compile(r"\d{4}([-/]\d\d)?")
"""As a value to compare times with, these stand for their first day."""


def plain_value(value: Value, type: ColumnType, options: Reading) -> Value:
    """Return a value of the column's type in the spelling that is read with no option.

    A time with a zone comes back in UTC. A value with another or no one meaning is a `BadCell`.
    """
    kind, text = kind_of_values(type), str(value).strip()
    if kind != "time" and not isinstance(value, str):
        return value
    options = options.model_copy(update={"missing": None})
    is_month = kind == "time" and YEAR_OR_MONTH.fullmatch(text)
    own = ColumnType(holds="date") if is_month else type_of_literal(text, options, type)
    if own is None:
        example = "YYYY-MM-DD" if kind == "time" else "a plain number"
        raise BadCell(0, f"{quoted(text)} has no one reading. Write it as {example}")
    if type_of_literal(text, options, _DURATION) == _DURATION and type.holds != "duration":
        raise BadCell(0, f"{quoted(text)} is a duration, and the column is not")
    if kind == "time" and own.holds in TIMES:
        _check_zone(text, own, type)
    if is_month:
        return value
    reading = own.reading(options) if kind_of_values(own) == kind else options
    parsed = cells.parse(pa.array([text], pa.large_string()), kind, reading)
    if parsed.null_count:
        raise BadCell(0, f"{quoted(text)} is no value. For a missing one, write null")
    if kind == "time":
        return text if re.match(dates.ISO, text) else str(cells.as_text(parsed)[0])
    number: Value = parsed[0].as_py()
    return number


def _check_zone(text: str, own: ColumnType, type: ColumnType) -> None:
    if own.holds == "zoned time" and type.holds != "zoned time":
        raise BadCell(0, f"{quoted(text)} has a time zone, and the column has none. Leave it out")
    if own.holds != "zoned time" and type.local:
        raise BadCell(
            0,
            f"{quoted(text)} has no time zone, and the column's is not UTC. "
            "Give it an offset, as in 2024-07-01T00:00+02:00, or Z for UTC",
        )


def form_of(value: str) -> str | None:
    """Return a pattern for the texts that the alphabet orders rightly against `value`, if any.

    Their digits and single letters stand where its own do, and of several numbers the largest
    unit is the first: 2024-Q3, FY24 and 09:30 sort rightly, but not Q3-2024, 9 beside 10, or May.
    """
    if len(value) == 1 and value.isalpha():
        return ""
    first, *later = re.findall(r"\d+", value) or [""]
    if later and len(first) < 4 and not re.fullmatch(r"[\d:]+", value):
        return None

    def pattern(piece: str) -> str:
        if piece.isdigit():
            return rf"\d{{{len(piece)}}}"
        return r"\pL" if len(piece) == 1 and piece.isalpha() else rf"\Q{piece}\E"

    pieces = re.findall(r"\d+|[^\W\d_]+|[^\\]", value)
    return "^" + "".join(map(pattern, pieces)) + r"($|\D)"


def check_alphabet(text: pa.Array, value: str) -> None:
    """Raise a `BadCell` for a text whose place in the alphabet need not be its place in order."""
    form = form_of(value)
    unlike = cells.mask_of(text.is_valid())
    if form is not None:
        unlike = unlike & ~cells.matching(text, form)
    if unlike.any():
        at = int(unlike.argmax())
        raise BadCell(
            at,
            f"{quoted(text[at].as_py())} is text, and only the alphabet could put it before or "
            f"after {quoted(value)}. Give the column numbers or dates, "
            "or choose its rows with a filter's in",
        )
