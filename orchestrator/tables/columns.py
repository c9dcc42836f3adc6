"""The columns of a whole source. Their kinds are decided from all parts, not the first alone."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa

from orchestrator.errors import InputError, listed, quoted, suggest
from orchestrator.records.column_types import ColumnType, Holds
from orchestrator.records.schema import Kind
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.formats import stored_batches
from orchestrator.tables.readers.frames import type_problem
from orchestrator.tables.survey import Evidence, Survey, first_length
from orchestrator.tables.values import cells, dates, lists
from orchestrator.tables.values.cells import Spelling

_PARSED_KINDS: tuple[Kind, ...] = ("number", "boolean", "time")
_LISTED_KINDS = ("number", "boolean")
_NOUNS = {"number": "a number", "boolean": "true or false", "time": "a date"}
_NOT_PART_OF_A_NUMBER = re.compile(r"USD|EUR|GBP|CHF|[^\d.,eE+\-()\u2212]")
DASK_TEXT = "Dask turns lists into text unless its option dataframe.convert-string is False."
OTHER_DATES: tuple[Spelling, ...] = ("slashed", "written")


class Columns:
    """The columns of a whole source, in the order of its first part."""

    def __init__(self, surveys: Sequence[Survey]) -> None:
        self._surveys = [found for found in surveys if found.rows] or list(surveys[:1])
        self.names = list(self._surveys[0].columns)
        self.index = surveys[0].index
        self._evidence: dict[str, Evidence] = {}
        for found in self._surveys:
            for name, evidence in found.columns.items():
                self._evidence.setdefault(name, Evidence()).add(evidence)
        widths = {found.width is None: found for found in self._surveys}
        if len(widths) > 1:
            raise InputError(
                f"{widths[False].part.name} is sparse, but {widths[True].part.name} is not."
            )
        self.width = None if True in widths else max(found.width or 0 for found in self._surveys)
        """For sparse data, the number of features."""

    @property
    def has_delimited_text(self) -> bool:
        return any(found.part.is_untyped for found in self._surveys)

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
        for name in names:
            self._require_everywhere(name, why)
            for type, where in self._evidence[name].types.items():
                if cells.kind_of(type) is None:
                    raise InputError(f"{where}: {type_problem(name, type)}. Convert it or drop it.")

    def _require_everywhere(self, name: str, why: str) -> None:
        for found in self._surveys:
            if name not in found.columns:
                raise InputError(_no_such_column(name, why, found))

    def require_features(self, names: Iterable[str], why: str) -> None:
        """Check as `require` does, but take lists of numbers, vectors, and their positions too."""
        for name in dict.fromkeys((self.position(name) or [name])[0] for name in names):
            if self.has_positions(name):
                self._require_everywhere(name, why)
                self._check_lists(name)
            else:
                self.require([name], why)

    def _check_lists(self, name: str) -> None:
        evidence = self._evidence[name]
        others = [place for place, _ in evidence.examples.values()]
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
        only_nulls = not evidence.types and not evidence.reading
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
        return self._seen(name).printed

    def spark_legend(self, name: str) -> str | None:
        return next((names.legend for names in self._evidence[name].spark_names), None)

    def _seen(self, name: str) -> Evidence:
        """Return what has been seen in a column, or in the elements of a list."""
        column, _ = self.position(name) or (name, 0)
        if not self.has_positions(column):
            return self._evidence[column]
        types = {lists.element_type(t): at for t, at in self._evidence[column].types.items()}
        return Evidence({type: at for type, at in types.items() if not pa.types.is_null(type)})

    def is_whole(self, name: str) -> bool:
        return self._seen(name).whole

    def spelling(self, name: str) -> Spelling | None:
        """Return the spelling that all the column's cells of delimited text share, if any."""
        counts = self._seen(name).counts
        return next(iter(counts)) if len(counts) == 1 else None

    def natural_type(self, name: str) -> pa.DataType:
        """Return a type that holds the column's values in all parts unchanged."""
        evidence = self._evidence[name]
        types = {getattr(type, "value_type", type) for type in evidence.types}
        if evidence.counts:
            types.add(pa.int64() if evidence.plain else pa.large_string())
        return types.pop() if len(types) == 1 else pa.large_string()

    def type(self, name: str, known: ColumnType | None = None) -> ColumnType:
        """Return what the column's cells hold, whatever its role, and how their text is written.

        `known` is the training data's type. It settles text that can be read in several ways.
        """
        if self.has_positions(name):
            return ColumnType(holds="vector")
        kind, types = self.kind(name, strict=False), self._seen(name).types
        holds: Holds = "text" if kind == "category" else kind
        if any(map(pa.types.is_duration, types)):
            holds = "duration"
        elif types and all(map(pa.types.is_date, types)):
            holds = "date"
        elif any(getattr(type, "tz", None) for type in types):
            holds = "zoned time"
        return ColumnType(holds=holds)

    def kind(
        self, name: str, *, strict: bool = True, dates: Sequence[Spelling] = OTHER_DATES
    ) -> Kind:
        """Return the column's kind. If that is unclear, raise, or without `strict` say category.

        `dates` are the spellings that count as times, besides ISO 8601 and `date_format`.
        """
        evidence = _simplified(self._seen(name), dates)
        kinds = {cast(Kind, cells.kind_of(type)): where for type, where in evidence.types.items()}
        if evidence.counts:
            kind = _kind_of_text(name, evidence, strict)
            place, _ = evidence.examples.get(kind) or next(iter(evidence.examples.values()))
            kinds.setdefault(kind, place)
        if set(kinds) <= {"number", "boolean"}:
            return "boolean" if set(kinds) == {"boolean"} else "number"
        if len(kinds) > 1 and strict:
            (one, here), (other, there), *_ = kinds.items()
            raise InputError(
                f"Column {quoted(name)} is a {one} in {here} but a {other} in {there}. "
                "Give it one type, or list it under data.categorical."
            )
        return next(iter(kinds)) if len(kinds) == 1 else "category"


def _length_in(surveys: list[Survey], name: str) -> tuple[int, str] | None:
    for found in surveys:
        evidence = found.columns.get(name, Evidence())
        if evidence.length:
            return evidence.length
        if found.unread and any(map(lists.has_positions, evidence.types)):
            for piece in found.pieces:
                for batch in stored_batches(piece, None, found.unread, [name]):
                    length = first_length(batch, name)
                    if length:
                        return length
    return None


def _simplified(evidence: Evidence, dates: Sequence[Spelling]) -> Evidence:
    """Count each special spelling of a date as a time, a number, or a date that is not read."""
    meant: dict[Spelling, Spelling] = {s: "time" if s in dates else "date" for s in OTHER_DATES}
    meant["digits"] = "number" if evidence.counts["number"] > evidence.counts["digits"] else "time"
    simple = replace(evidence, counts=Counter(), examples={})
    for spelling, count in evidence.counts.items():
        simple.counts[meant.get(spelling, spelling)] += count
        simple.examples.setdefault(meant.get(spelling, spelling), evidence.examples[spelling])
    return simple


def _kind_of_text(name: str, evidence: Evidence, strict: bool) -> Kind:
    counts = evidence.counts
    likeliest = max(_PARSED_KINDS, key=counts.__getitem__)
    if counts[likeliest] == counts.total():
        return likeliest
    if not strict or 2 * counts["category"] > counts.total():
        return "category"
    odd = max((spelling for spelling in counts if spelling != likeliest), key=counts.__getitem__)
    place, cell = evidence.examples[odd]
    reading = evidence.reading or Reading()
    if odd == "date":
        problem, remedy = "is a date in a spelling that is not read", _date_advice(cell, reading)
    elif odd == "numeral":
        problem = "is a number in a spelling that is not read"
        remedy = _number_advice(cell, reading)
    else:
        share = int(1000 * counts[likeliest] / counts.total()) / 10
        problem = f"is not {_NOUNS[likeliest]}, though {share:g}% of the column is"
        remedy = "Mend the cell, or add it to data.missing"
    raise InputError(
        f"{place}, column {quoted(name)}: {quoted(cell)} {problem}. "
        f"{remedy}, or list the column under data.categorical."
    )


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


def _date_advice(cell: str, reading: Reading) -> str:
    formats = [json.dumps(format) for format in dates.formats_of(cell)]
    if not formats:
        return "Write it as YYYY-MM-DD"
    advice = f"Set data.date_format to {' or '.join(formats)}"
    if reading.date_format:
        return f"{advice} if all dates are written so, and else mend the cell"
    return advice


def _number_advice(cell: str, reading: Reading) -> str:
    known = reading.symbols or []
    symbols = list(dict.fromkeys([*known, *_NOT_PART_OF_A_NUMBER.findall(cell)]))

    def is_read(decimal: str | None) -> bool:
        options = reading.model_copy(update={"symbols": symbols, "decimal": decimal})
        return bool(cells.spellings(pa.array([cell], pa.large_string()), options)["number"].all())

    steps = [f"data.symbols to {json.dumps(symbols)}"] if symbols != known else []
    if not is_read(reading.decimal):
        marks = [json.dumps(mark) for mark in ".," if is_read(mark)]
        if not marks or reading.decimal:  # another mark would break the cells that are read now
            return "Write it as a plain number"
        steps.append(f"data.decimal to {' or '.join(marks)}")
        if len(marks) > 1:
            steps[-1] += " (whichever is the decimal mark)"
    return f"Set {' and '.join(steps)}"
