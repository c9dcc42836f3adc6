"""The columns of a whole source. Their kinds are decided from all parts, not the first alone."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import starmap
from typing import cast

import pyarrow as pa

from orchestrator.errors import InputError, listed, quoted, suggest
from orchestrator.records.column_types import ColumnType, Types
from orchestrator.records.schema import Kind
from orchestrator.tables.readers.formats import read
from orchestrator.tables.readers.frames import type_problem
from orchestrator.tables.surveying.contents import Contents, Starmap
from orchestrator.tables.surveying.spelling import kind_of_values, released_kind
from orchestrator.tables.surveying.survey import Evidence, Survey, first_length, refuse_grand_total
from orchestrator.tables.surveying.tally import Tally
from orchestrator.tables.values import cells, lists
from orchestrator.tables.values.cells import Spelling

_LISTED_KINDS = ("number", "boolean")
_UTC = ("UTC", "Etc/UTC", "GMT", "Z", "+00:00")
DASK_TEXT = "Dask turns lists into text unless its option dataframe.convert-string is False."
OTHER_DATES: tuple[Spelling, ...] = ("slashed", "written")


class Columns:
    """The columns of a whole source, in the order of its first part."""

    def __init__(self, surveys: Sequence[Survey], starmap: Starmap = starmap) -> None:
        """`starmap` runs the tasks that read typed text in files, if a decision needs it."""
        self._starmap = starmap
        self._wanted: set[str] = set()
        self._trained: Types = {}
        self._surveys = [found for found in surveys if found.rows] or list(surveys[:1])
        self.indexes = [found.indexes for found in self._surveys]
        refuse_grand_total(self._surveys)
        self._gather()
        widths = {found.width is None: found for found in self._surveys}
        if len(widths) > 1:
            raise InputError(
                f"{widths[False].part.name} is sparse, but {widths[True].part.name} is not."
            )
        self.width = None if True in widths else max(found.width or 0 for found in self._surveys)
        """For sparse data, the number of features."""

    def _gather(self) -> None:
        self.names = list(self._surveys[0].columns)
        self._evidence: dict[str, Evidence] = {}
        for found in self._surveys:
            found.match_case(self.names)
            for name, evidence in found.columns.items():
                self._evidence.setdefault(name, Evidence()).add(evidence)
        self.contents = Contents(
            self._surveys, self._evidence, self._wanted, self._starmap, self._trained
        )

    def follow(self, trained: Types | None) -> None:
        """Take the training table's types, before any column's type is asked for."""
        self._trained.update(trained or {})

    def match_case(self, names: Collection[str]) -> None:
        """Give these names to the columns whose own differ from them only in letter case."""
        first = self._surveys[0]
        if any(name not in first.columns for name in names):
            whole = {where[0] for where in map(lists.position_of, names) if where}
            if first.match_case({*names, *whole, *self._wanted}):
                self._gather()

    @property
    def has_text(self) -> bool:
        return any(seen.text or seen.has_typed_text for seen in self._evidence.values())

    def refuse_one_column(self) -> None:
        first = self._surveys[0]
        if first.part.is_untyped and len(first.columns) == 1:
            raise InputError(f"{first.part.name}: {_one_column_hint(self.names[0])}")

    def require_width(self, width: int | None) -> None:
        """Check that the features are sparse if and only if the model's are."""
        part, rows = self._surveys[0].part, self._surveys[0].rows
        if rows and (width is None) != (self.width is None):
            theirs, ours = ("sparse", "dense") if width is None else ("dense", "sparse")
            raise InputError(
                f"{part.name} is {theirs}, but the model's data is {ours}. They do not mix: "
                "an absent entry is a missing value, and a dense 0 is a number."
            )
        if rows and part.format == "memory" and width != self.width:
            raise InputError(f"{part.name} has {self.width:,} columns, not the model's {width:,}.")

    @property
    def later_names(self) -> list[str]:
        """The columns that the first part lacks."""
        return list(self._evidence)[len(self.names) :]

    def has(self, name: str) -> bool:
        return name in self._evidence

    def require(self, names: Iterable[str], why: str) -> None:
        """Check that every part has these columns, in a type that can be read."""
        names = list(names)
        self.match_case(names)
        for name in names:
            self._require_everywhere(name, why)
            for type, where in self._evidence[name].types.items():
                if cells.kind_of(type) is None:
                    raise InputError(f"{where}: {type_problem(name, type)}. Convert it or drop it.")

    def _require_everywhere(self, name: str, why: str) -> None:
        self._wanted.add(name)
        for found in self._surveys:
            is_null = found.part.format == "jsonl" and self.has(name)  # nulls need no key
            if name not in found.columns and not is_null:
                raise InputError(_no_such_column(name, why, found))

    def require_features(self, names: Iterable[str], why: str) -> None:
        """Check as `require` does, but take lists of numbers, vectors, and their positions too."""
        names = list(names)
        self.match_case(names)
        for name in dict.fromkeys((self.position(name) or [name])[0] for name in names):
            if self.has_positions(name):
                self._require_everywhere(name, why)
                self._check_lists(name)
            else:
                self.require([name], why)

    def _check_lists(self, name: str) -> None:
        evidence = self._evidence[name]
        others = [place for place, _ in (evidence.text or Tally()).examples.values()]
        others += [where for type, where in evidence.types.items() if not lists.has_positions(type)]
        if others:
            raise InputError(f"Column {quoted(name)} holds lists, but not in {others[0]}.")
        for type, where in evidence.types.items():
            element = lists.element_type(type)
            if not pa.types.is_null(element) and cells.kind_of(element) not in _LISTED_KINDS:
                own = [found for found in self._surveys if type in found.columns[name].types]
                _, place = _length_in(own, name) or (0, where)
                raise InputError(
                    f"{place}, column {quoted(name)}: the list holds {element}, and only lists of "
                    "numbers can be features. Convert it or drop it."
                )
        if len(evidence.spark_names) > 1:
            here, there, *_ = evidence.spark_names.values()
            raise InputError(
                f"Spark names the positions of {quoted(name)} differently in {here} and in "
                f"{there}, so they are not the same features. Write both with one fitted pipeline."
            )

    def require_vectors(self, name: str) -> None:
        """Check that every part has a model's wide vector."""
        self.match_case([name])
        self._require_everywhere(name, "the model's features")
        for type, where in self._evidence[name].types.items():
            if not lists.is_vector(type):
                raise InputError(f"{where}: column {quoted(name)} is {type}, not a Spark vector.")
        self._check_lists(name)

    def has_positions(self, name: str) -> bool:
        """Return whether the column holds lists or vectors."""
        return self.has(name) and any(map(lists.has_positions, self._evidence[name].types))

    def position(self, name: str) -> tuple[str, int] | None:
        """Return the list column and the position that `name` stands for, unless it is a column."""
        where = None if self.has(name) else lists.position_of(name)
        if not where or not self.has(where[0]):
            return None
        evidence = self._evidence[where[0]]
        only_nulls = not evidence.types and not evidence.text
        return where if only_nulls or self.has_positions(where[0]) else None

    def first_length(self, name: str) -> tuple[int, str] | None:
        """Return the length and the place of a column's first list, which may be read only now."""
        evidence = self._evidence[name]
        evidence.length = evidence.length or _length_in(self._surveys, name)
        return evidence.length

    def length(self, name: str) -> tuple[int, str]:
        found = self.first_length(name)
        if found:
            return found
        raise InputError(f"Column {quoted(name)} holds no number in any row. Drop it.")

    def is_wide(self, name: str) -> bool:
        """Return whether the column holds Spark vectors that stay sparse."""
        has_vectors = self.has(name) and any(map(lists.is_vector, self._evidence[name].types))
        return has_vectors and self.length(name)[0] > lists.WIDEST_DENSE

    def is_printed(self, name: str) -> bool:
        return self.seen(name).printed

    def spark_legend(self, name: str) -> str | None:
        return next((names.legend for names in self._evidence[name].spark_names), None)

    def seen(self, name: str) -> Evidence:
        """Return what has been seen in a column, or in the elements of a list."""
        column, _ = self.position(name) or (name, 0)
        if not self.has_positions(column):
            return self._evidence[column]
        types = {lists.element_type(t): at for t, at in self._evidence[column].types.items()}
        types = {type: at for type, at in types.items() if not pa.types.is_null(type)}
        return Evidence(types, spark_names=self._evidence[column].spark_names)

    def is_whole(self, name: str) -> bool:
        return self.seen(name).whole

    def spelling(self, name: str) -> Spelling | None:
        """Return the spelling that all the column's cells of delimited text share, if any."""
        counts = (self.seen(name).text or Tally()).counts
        return next(iter(counts)) if len(counts) == 1 else None

    def natural_type(self, name: str) -> pa.DataType:
        """Return a type that holds the column's values in all parts unchanged."""
        evidence = self._evidence[name]
        types = {getattr(type, "value_type", type) for type in evidence.types}
        if evidence.text and evidence.text.counts:
            types.add(pa.int64() if evidence.plain else pa.large_string())
        return types.pop() if len(types) == 1 else pa.large_string()

    def carried_type(self, name: str) -> pa.DataType:
        """Return the type in which any column stays as it is. Delimited text stays text."""
        self._require_everywhere(name, "to carry")
        evidence = self._evidence[name]
        types = {t.value_type if pa.types.is_dictionary(t) else t for t in evidence.types}
        if len(types) == 1 and not evidence.text:
            return types.pop()
        would_round = any(map(pa.types.is_floating, types)) and any(map(pa.types.is_integer, types))
        if types and not (evidence.text or would_round):
            with suppress(pa.ArrowException):
                schemas = [pa.schema({name: type}) for type in sorted(types, key=str)]
                return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.large_string()

    def tally(self, name: str) -> Tally:
        """Return what has been seen in all of a column's text, be it delimited or typed."""
        return self.contents.tally(name)

    def type(self, name: str, known: ColumnType | None = None) -> ColumnType:
        """Return what the column's cells hold, whatever its role, and how their text is written.

        `known` is the training data's type. It settles text that can be read in several ways.
        Cells that have no one reading are text, and `doubt` says why.
        """
        if self.has_positions(name):
            return ColumnType(holds="vector")
        content = self.contents.of(name, self.seen(name), known)
        return known if known and not content.held else content.type

    def doubt(self, name: str, known: ColumnType | None = None) -> InputError | None:
        """Return the error for a column that looks like numbers or times but has no one reading."""
        return self.contents.of(name, self.seen(name), known).doubt(name)

    def is_utc(self, name: str) -> bool:
        """Return whether all of the column's times that have a zone are in UTC."""
        zones = {getattr(type, "tz", None) or "UTC" for type in self.seen(name).types}
        return zones <= set(_UTC) and "offset" not in self.tally(name).traits

    def kind(
        self, name: str, *, strict: bool = True, dates: Sequence[Spelling] = OTHER_DATES
    ) -> Kind:
        """Return the kind of what the column holds, or raise if that is unclear.

        Without `strict`, return the kind that released dataset ids hold it as: a category, unless
        its type or the options tell otherwise. `dates` are then the spellings that count as times,
        besides ISO 8601 and `date_format`.
        """
        seen = self.seen(name)
        if strict:
            content = self.contents.of(name, seen, None)
            doubt = content.doubt(name)
            if doubt:
                raise doubt
            return kind_of_values(content.type)
        kinds = {cast(Kind, cells.kind_of(type)) for type in seen.types}
        if seen.text and seen.text.counts:
            kinds.add(released_kind(seen.text, dates))
        if kinds <= {"number", "boolean"}:
            return "boolean" if kinds == {"boolean"} else "number"
        return kinds.pop() if len(kinds) == 1 else "category"


def _length_in(surveys: list[Survey], name: str) -> tuple[int, str] | None:
    for found in surveys:
        evidence = found.columns.get(name, Evidence())
        if evidence.length:
            return evidence.length
        is_file = found.table is None  # a table's lengths were surveyed
        if found.unread and is_file and any(map(lists.has_positions, evidence.types)):
            for piece in found.pieces:
                for batch in read(piece, None, found.unread, [name]):
                    length = first_length(batch, name)
                    if length:
                        return length
    return None


def _one_column_hint(name: str) -> str:
    return (
        f"It was read as the one column {quoted(name)}: set data.separator, "
        "or data.skip_rows for lines above the table, or data.format if it is libsvm."
    )


def _no_such_column(name: str, why: str, found: Survey) -> str:
    names = list(found.columns)
    message = f"{found.part.name} has no column {quoted(name)} ({why})."
    if not names:
        return f"{message} It is empty."
    if found.part.is_untyped and len(names) == 1:
        return f"{message} {_one_column_hint(names[0])}"
    where = lists.position_of(name)
    if where and where[0] in names:
        if any(map(lists.has_positions, found.columns[where[0]].types)):
            return f"{message} A position of {quoted(where[0])} can only be a feature."
        message += f" Its column {quoted(where[0])} does not hold lists."
        return f"{message} {DASK_TEXT}" if found.part.format == "memory" else message
    hint = suggest(name, names)
    if hint:
        return message + hint
    message += f" It has {listed([quoted(name) for name in names], 8)}."
    if found.part.is_untyped:
        message += " If those are not its column names, set data.columns or data.skip_rows."
    return message
