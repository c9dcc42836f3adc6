"""Holding a column's cells to its type. What has one meaning is converted, and the rest refused.

The checks go by each batch's own Arrow type. So they cover a source's files among themselves as
well as a later table, and no request depends on an earlier one.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import F32, Mask
from orchestrator.records.column_types import ColumnType, Types
from orchestrator.records.schema import Column, Role
from orchestrator.records.workflow import Reading
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.spelling import TEXT
from orchestrator.tables.types.recorded import Known, stored_types
from orchestrator.tables.values import cells, codes, dates, durations
from orchestrator.tables.values.cells import Spelling
from orchestrator.tables.values.codes import Family, Vocabulary, family_held, family_of

_WRITTEN: dict[Spelling, Family] = {
    **dict.fromkeys(("number", "boolean"), "number"),
    **dict.fromkeys(("time", "slashed", "written"), "time"),
    "duration": "duration",
}
_UTC_MIDNIGHT = r"[T ]00:00(:00(\.0+)?)?\s?(Z|UTC|[-+]00(:?00)?)$"


@dataclass(frozen=True)
class TypeRule:
    """What the cells of a column must be. Columns that are alike can share one."""

    role: Role
    is_category: bool
    type: ColumnType
    """Text, which holds cells to nothing, if the column has no type."""
    reading: Reading
    recorded: ColumnType | None
    """The training table's type, if this is a later one."""
    vocabulary: Vocabulary | None
    parts: tuple[pa.DataType, ...]
    """For a category of a training table, the types of its typed parts."""
    written: frozenset[Family]
    """For a category of a later table, the families in its text."""
    training: bool
    refuses: bool

    @classmethod
    def of(
        cls,
        column: Column,
        type: ColumnType | None,
        source: Reading,
        columns: Columns,
        known: Known,
        training: bool,
    ) -> "TypeRule":
        name, reading = column.name, source.for_role(column.role)
        is_category = type is not None and column.kind == "category"
        recorded = known.type(name) if type else None
        vocabulary = known.categories.get(name) if is_category else None
        written: Collection[Spelling] = ()
        if vocabulary:
            is_text = (recorded or type) == TEXT  # then typed text need not be read
            tally = columns.seen(name).text if is_text else columns.tally(name)
            written = tally.counts if tally else ()
        only_names_rows = column.role in ("id", "group") and recorded
        return cls(
            column.role,
            is_category,
            type or TEXT,
            (type or TEXT).reading(reading),
            recorded,
            vocabulary,
            tuple(stored_types(name, columns)) if is_category and training else (),
            frozenset(_WRITTEN.get(spelling, "text") for spelling in written),
            training,
            not (known.replay or only_names_rows),
        )

    @property
    def _family(self) -> Family:
        return family_held(self.type)

    @property
    def is_reusable(self) -> bool:
        """Whether it suits other rows too, because these rows' cells told it nothing."""
        is_spelled_alike = not self.recorded or self.recorded.spelling == self.type.spelling
        return is_spelled_alike and self.written <= {self._family}

    @property
    def _subject(self) -> str:
        return "in training the column held" if self.recorded else "elsewhere the column holds"

    def _refuse(self, bad: Mask, values: pa.Array, problem: str) -> None:
        if self.refuses:
            cells.refuse(bad, values, problem)

    def checked(self, values: pa.Array, given: pa.DataType) -> pa.Array:
        """Check cleaned cells whose Arrow type was `given`. A duration's text becomes days."""
        if self._family == "text" or values.null_count == len(values):
            return values
        family = family_of(given)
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
        if (
            self.is_category
            or self._family == "time"
            or not (self.recorded and cells.is_text(values))
        ):
            return False
        first = pc.first(cells.without_usually_missing(values)).as_py() or ""
        return bool(re.match(r"-?(P[-T\d]|\d+ days?)", first.strip()))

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
            words = codes.distinct(text)
            is_doubtful = family_of(given) != "text" and vocabulary.has_idle_zeros
            if vocabulary.spelled.issuperset(words) and not (is_doubtful or given == pa.float32()):
                return text
            type = self.recorded or self.type
            written = self.written if untyped or type != TEXT else frozenset()
            match = codes.Match(words, given, self.reading, written, type, vocabulary)
            spellings, problems = match.spellings(), list(match.problems())
            if spellings and self.role == "feature" and not self.training:
                spellings = codes.beyond_recoding(spellings)
        elif self.parts:
            spellings, problems = codes.as_other_parts(text, given, self.parts, self.reading)
        else:
            return text
        for odd, problem in problems:
            if odd:
                self._refuse(cells.mask_of(pc.is_in(text, pa.array(odd, text.type))), text, problem)
        return codes.replaced(text, spellings)


def rules_for(
    stored: Sequence[Column],
    types: Types,
    source: Reading,
    columns: Columns,
    known: Known,
    training: bool,
) -> list[TypeRule]:
    rules = []
    shared: dict[object, TypeRule] = {}  # a wide table's encoder is sent to every task
    for column in stored:
        type = types.get(column.name)
        type = None if type and type.holds == "vector" else type
        is_own = type and column.kind == "category"
        key = column if is_own else (column.role, type, type and known.type(column.name))
        if key not in shared:
            shared[key] = TypeRule.of(column, type, source, columns, known, training)
        rules.append(shared[key])
    return rules


def _present(values: pa.Array) -> Mask:
    return ~cells.mask_of(pc.is_null(values, nan_is_null=True))
