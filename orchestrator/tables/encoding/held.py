"""Holding a column's cells to its type. What has one meaning is converted, and the rest refused.

The checks go by each batch's own Arrow type. So they cover a source's files among themselves as
well as a later table, and no request depends on an earlier one.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import F32, Mask
from orchestrator.records.column_types import ColumnType, Types
from orchestrator.records.schema import Column, Role
from orchestrator.records.workflow import Reading
from orchestrator.tables.columns import Columns
from orchestrator.tables.encoding import matching
from orchestrator.tables.encoding.holding import Known, stored_types
from orchestrator.tables.values import cells, dates, durations
from orchestrator.tables.values.codes import Family, Vocabulary, family_held, family_of

_WRITTEN: dict[str | None, Family] = {
    **dict.fromkeys(("number", "boolean"), "number"),
    **dict.fromkeys(("time", "slashed", "written"), "time"),
    "duration": "duration",
    "category": "text",
}
_UTC_MIDNIGHT = r"[T ]00:00(:00(\.0+)?)?\s?(Z|UTC|[-+]00(:?00)?)$"


@dataclass(frozen=True)
class Held:
    """What the cells of a column must be. Columns that are alike can share one."""

    role: Role
    is_category: bool
    type: ColumnType
    reading: Reading
    recorded: ColumnType | None
    """The training table's type, if this is a later one."""
    vocabulary: Vocabulary | None
    parts: tuple[pa.DataType, ...]
    """For a category, the types of the table's typed parts."""
    written: Family | None
    """For a category in delimited text, the family of all its cells, if they have one."""
    training: bool
    replay: bool

    @classmethod
    def of(
        cls,
        column: Column,
        type: ColumnType,
        reading: Reading,
        columns: Columns,
        known: Known,
        training: bool,
    ) -> "Held":
        name, is_category = column.name, column.kind == "category"
        return cls(
            column.role,
            is_category,
            type,
            type.reading(reading),
            (known.types or {}).get(name),
            known.categories.get(name) if is_category else None,
            tuple(stored_types(name, columns)) if is_category else (),
            _WRITTEN.get(columns.spelling(name)) if is_category else None,
            training,
            known.replay,
        )

    @property
    def _family(self) -> Family:
        return family_held(self.type)

    @property
    def _only_names_rows(self) -> bool:
        """Whether the model never sees it, so that a value of another type does no harm."""
        return self.role in ("id", "group") and self.recorded is not None

    @property
    def _subject(self) -> str:
        return "in training the column held" if self.recorded else "elsewhere the column holds"

    def _refuse(self, bad: Mask, values: pa.Array, problem: str) -> None:
        if not (self.replay or self._only_names_rows):
            cells.refuse(bad, values, problem)

    def checked(self, values: pa.Array, given: pa.DataType) -> pa.Array:
        """Check cleaned cells whose Arrow type was `given`. A duration's text becomes days."""
        family = family_of(given)
        if values.null_count == len(values) or self._family == "text":
            return values
        is_duration = family == "duration" or self._is_written_duration(values)
        if is_duration and self._family != "duration":
            problem = f"this is a duration, but {self._subject} {self._family}s"
            self._refuse(_present(values), values, f"{problem}. Give it as they were")
        elif family != "duration" and self._family == "duration":
            return self._durations(values)
        elif self._family == "time" and family == "time":
            zoned = bool(getattr(values.type, "tz", None))
            if zoned != (self.type.holds == "zoned time"):
                shown = values.cast(pa.timestamp(values.type.unit, "UTC")) if zoned else values
                self._check_zones(shown.cast(pa.large_string()), np.full(len(values), zoned))
        elif self._family == "time" and family == "text" and self.recorded:
            text = cells.trimmed(values, self.reading)
            self._check_zones(text, cells.mask_of(dates.has_zone(text, self.reading.date_format)))
        return values

    def _is_written_duration(self, values: pa.Array) -> bool:
        """Tell whether text would be read as days, which it is only if no cell is a number."""
        if not (self.recorded and cells.is_text(values)) or self.is_category:
            return False
        first = pc.first(cells.without_usually_missing(values)).as_py() or ""
        return bool(re.match(rf"{durations.PATTERN}|-?\d+ days?$", first.strip()))

    def _durations(self, values: pa.Array) -> pa.Array:
        text = cells.without_usually_missing(cells.trimmed(cells.as_text(values), self.reading))
        parsed = durations.parse(text)
        problem = (
            f"{{}} is no duration, but {self._subject} durations. Give it a unit, as in "
            '"P1DT2H" or "1 days 02:00:00", or with pandas.to_timedelta'
        )
        unread = _present(text) & ~_present(parsed)
        self._refuse(unread, values, problem)
        if self.is_category or unread.any():
            return values
        return cells.clean(parsed, self.reading)

    def _check_zones(self, text: pa.Array, zoned: Mask) -> None:
        holds = self.type.holds
        odd = _present(text) & (zoned != (holds == "zoned time"))
        if odd.any():  # what is no time at all is missing, or is refused as such
            odd &= _present(dates.parse(text, self.reading.date_format))
        if holds == "zoned time":
            problem = f"{{}} has no time zone, but {self._subject} times with one"
            self._refuse(odd, text, f"{problem}. Add its zone, as with tz_localize or +01:00")
        elif odd.any():
            if holds == "date":  # as JSON often has a date
                odd &= ~cells.mask_of(pc.match_substring_regex(text, _UTC_MIDNIGHT))
            problem = f"{{}} has a time zone, but {self._subject} {holds}s without one"
            remedy = "Convert it to the zone that those are in, and drop the zone"
            self._refuse(odd, text, f"{problem}. {remedy}")

    def check_numbers(self, numbers: F32) -> None:
        if self.type.holds == "boolean" and self.role == "feature":
            odd = (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)
            self._refuse(odd, numbers, f"{{}} is not 0 or 1, but {self._subject} true and false")

    def as_category(self, text: pa.Array, given: pa.DataType, untyped: bool) -> pa.Array:
        """Return a category's text, as the training table or this table's other parts spell it."""
        given, vocabulary = getattr(given, "value_type", given), self.vocabulary
        if vocabulary and vocabulary.words:
            words = matching.distinct(text)
            is_doubtful = family_of(given) != "text" and vocabulary.has_idle_zeros
            if vocabulary.spelled.issuperset(words) and not (is_doubtful or given == pa.float32()):
                return text
            written = self.written if untyped else "text"
            type = self.recorded or self.type
            match = matching.Match(words, given, self.reading, written, type, vocabulary)
            spellings, problems = match.spellings(), list(match.problems())
            if spellings and self.role == "feature" and not self.training:
                spellings = matching.beyond_recoding(spellings)
        elif self.training:
            spellings, problems = matching.as_other_parts(text, given, self.parts, self.reading)
        else:
            return text
        for odd, problem in problems:
            if odd:
                self._refuse(cells.mask_of(pc.is_in(text, pa.array(odd, text.type))), text, problem)
        return matching.replaced(text, spellings)


def held_columns(
    stored: list[Column],
    types: Types,
    source: Reading,
    columns: Columns,
    known: Known,
    training: bool,
) -> dict[Column, Held]:
    held: dict[Column, Held] = {}
    shared: dict[object, Held] = {}
    for column in stored:
        type = types.get(column.name)
        if type and type.holds != "vector":
            recorded = (known.types or {}).get(column.name)
            key = column if column.kind == "category" else (column.role, type, recorded)
            if key not in shared:
                reading = source.for_role(column.role)
                shared[key] = Held.of(column, type, reading, columns, known, training)
            held[column] = shared[key]
    return held


def _present(values: pa.Array) -> Mask:
    return ~cells.mask_of(pc.is_null(values, nan_is_null=True))
