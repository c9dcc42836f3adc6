"""Deciding from a tally what a column of text holds and how it is spelled, or why none can tell."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from orchestrator.errors import quoted
from orchestrator.records.column_types import ColumnType, Holds
from orchestrator.records.schema import Kind
from orchestrator.records.workflow import Reading
from orchestrator.tables.surveying.counting import tally_of
from orchestrator.tables.surveying.tally import Example, Tally
from orchestrator.tables.values import cells
from orchestrator.tables.values.cells import Spelling

Mark = Literal[".", ","]
TEXT = ColumnType(holds="text")
_NOUNS: dict[Spelling, str] = {
    "number": "a number",
    "boolean": "true or false",
    "time": "a date",
    "duration": "a duration",
}
TIMES: tuple[Holds, ...] = ("zoned time", "time", "date")
_NOT_PART_OF_A_NUMBER = re.compile(r"USD|EUR|GBP|CHF|[^\d.,eE+\-()\u2212'\u2019\s]")


class Problem(NamedTuple):
    cell: Example
    cause: str
    remedy: str


class Verdict(NamedTuple):
    type: ColumnType
    problem: Problem | None = None
    """Why cells that look like numbers or dates have no one reading."""


class Habits(NamedTuple):
    """The decimal marks and the formats of dates that some column of a table proves."""

    marks: frozenset[Mark] = frozenset()
    formats: frozenset[str] = frozenset()


Others = Callable[[], Habits]
"""Gives the habits of the table's other columns, which may have to be read first."""


def habits_of(tallies: Iterable[tuple[Tally, ColumnType | None]]) -> Habits:
    """Gather the habits of columns, each with its type in training.

    One that is still written as it was then does not show that another has changed.
    """
    marks: set[Mark] = set()
    formats: set[str] = set()
    for tally, known in tallies:
        if set(tally.counts) <= {"number", "numeral"} and len(_marks(tally)) == 1:
            marks |= set(_marks(tally)) - {known and (known.decimal or ".")}
        if not tally.is_wordy and len(_fitting(tally)) == 1:
            formats |= set(_fitting(tally)) - tally.unlikely - {known and known.date_format}
    return Habits(frozenset(marks), frozenset(formats))


def decide(tally: Tally, known: ColumnType | None = None, others: Others = Habits) -> Verdict:
    """Return the one reading that fits all cells. `known` and `others` choose among several."""
    meant = _meanings(tally, known)
    counts: Counter[Spelling] = Counter()
    for spelling, count in tally.counts.items():
        counts[meant.get(spelling, spelling)] += count
    if tally.is_wordy or 2 * counts["category"] > counts.total():
        return Verdict(TEXT)
    likeliest = max(_NOUNS, key=counts.__getitem__)
    odd = [spelling for spelling in tally.counts if meant.get(spelling, spelling) != likeliest]
    if odd:
        share = int(1000 * counts[likeliest] / counts.total()) / 10
        cause = f"is not {_NOUNS[likeliest]}, though {share:g}% of the column is"
        cell = tally.examples[max(odd, key=tally.counts.__getitem__)]
        return Verdict(TEXT, Problem(cell, cause, "Mend the cell, or add it to data.missing"))
    if likeliest == "number":
        return _numbers(tally, known, others)
    if likeliest == "time":
        return _times(tally, known, others)
    return Verdict(ColumnType(holds="boolean" if likeliest == "boolean" else "duration"))


def _meanings(tally: Tally, known: ColumnType | None) -> dict[Spelling, Spelling]:
    """Return what the spellings stand for that depend on the rest of the column."""
    counts = tally.counts
    meant: dict[Spelling, Spelling] = dict.fromkeys(cells.DATES, "time")
    meant["numeral"] = "number"
    meant["digits"] = "number" if counts["number"] > counts["digits"] else "time"
    are_months = "no period" in tally.traits or (known and known.holds in TIMES)
    if "no month" in tally.traits or not are_months:
        meant["month"] = "category"
    timed = bool(counts["duration"] or (known and known.holds == "duration"))
    meant["clock"] = "duration" if timed else "category"
    # Terms of "30 days" and "60 days" are categories, but pandas writes whole days so too.
    meant["span"] = "duration" if timed or not tally.has_few else "category"
    return meant


def kind_of_values(type: ColumnType) -> Kind:
    """Return the kind that the values of such a column are compared as."""
    if type.holds in TIMES:
        return "time"
    if type.holds == "boolean":
        return "boolean"
    return "category" if type.holds == "text" else "number"


def released_kind(tally: Tally, dates: Sequence[Spelling]) -> Kind:
    """Return the kind that the cells have with no spelling but `dates` and those of the options."""
    meant: dict[Spelling, Spelling] = dict.fromkeys(dates, "time")
    meant["digits"] = _meanings(tally, None)["digits"]
    spellings = {meant.get(spelling, spelling) for spelling in tally.counts}
    kinds: tuple[Kind, ...] = ("number", "boolean", "time")
    return next((kind for kind in kinds if spellings == {kind}), "category")


def type_of_literal(text: str, reading: Reading, known: ColumnType | None) -> ColumnType | None:
    """Return the type of a column whose one cell is `text`, or None if it has no one reading."""
    cell = pa.array([text.strip()], pa.large_string())
    verdict = decide(tally_of(cell, np.ones(1, np.int64), reading, str), known)
    return None if verdict.problem else verdict.type


def _marks(tally: Tally) -> list[Mark]:
    """Return the decimal marks that read every number. The other mark then groups thousands."""
    marks: list[Mark] = [".", ","]
    return [mark for mark in marks if f"unfit for {mark}" not in tally.traits]


def _numbers(tally: Tally, known: ColumnType | None, others: Others) -> Verdict:
    reading, traits, marks = tally.reading or Reading(), tally.traits, _marks(tally)
    is_plain = not tally.counts["numeral"]
    if not is_plain and (reading.decimal or not marks):
        return Verdict(TEXT, _unread_number(tally, reading))
    if not (is_plain or known) and tally.are_few_like(r"\(?\d[-)]?"):
        cause, remedy = "may be a grade or a negative number", "Write it as a plain number"
        return Verdict(TEXT, Problem(tally.examples["numeral"], cause, remedy))
    marked = traits.get("has ,") or traits.get("has .")
    if marked and len(marks) > 1:
        proven = others().marks
        if proven:
            marks = sorted(proven)
        elif known and known.decimal:
            marks = [known.decimal]
        # No writer of decimals gives both 12.500 and 987.
        elif is_plain and (known or not {"ends in 0", "short"} <= traits.keys()):
            marks = ["."]
        if len(marks) > 1:
            cause = "may have decimals or grouped thousands"
            remedy = 'Set data.decimal to "." or "," (whichever is the decimal mark)'
            return Verdict(TEXT, Problem(marked, cause, remedy))
    needed = not is_plain or marks == [","]
    return Verdict(ColumnType(holds="number", decimal=marks[0] if needed else None))


def _unread_number(tally: Tally, reading: Reading) -> Problem:
    known = reading.symbols or []
    unread = tally.traits.get("unfit for .") or tally.examples["numeral"]
    symbols = list(dict.fromkeys([*known, *_NOT_PART_OF_A_NUMBER.findall(unread[1])]))

    def is_read(decimal: str | None) -> bool:
        options = reading.model_copy(update={"symbols": symbols, "decimal": decimal})
        cell = pa.array([unread[1]], pa.large_string())
        return bool(cells.spellings(cell, options)["number"].all())

    remedy = "Write it as a plain number"
    if symbols != known and any(map(is_read, reading.decimal or ".,")):
        remedy = f"Set data.symbols to {json.dumps(symbols)}"
    elif not reading.decimal and is_read(","):
        place, other = tally.traits["unfit for ,"]
        cause = f"has a decimal comma, but {quoted(other)} ({place}) has not"
        return Problem(unread, cause, "Write all numbers in one way")
    return Problem(unread, "is a number in a spelling that is not read", remedy)


def _fitting(tally: Tally) -> list[str]:
    """Return the formats that read every date. Of several, those with a doubtful year drop out."""
    dates = tally.counts["date"] + tally.counts["month"]
    formats = sorted(format for format, count in tally.formats.items() if count == dates)
    likely = [format for format in formats if format not in tally.unlikely]
    if any(format.startswith("%y") for format in likely):
        return formats
    return likely or formats


def _order(format: str | None) -> list[str]:
    return re.findall(r"%([dmy])", (format or "").lower().replace("%b", "%m"))


def _times(tally: Tally, known: ColumnType | None, others: Others) -> Verdict:
    traits = tally.traits
    holds: Holds = "zoned time" if "zone" in traits else "time" if "clock" in traits else "date"
    format = None
    if tally.counts["date"] or tally.counts["month"]:
        format = _format(tally, known, others)
        if not format:
            return Verdict(TEXT, _unread_date(tally))
    type = ColumnType(holds=holds, date_format=format)
    if "zone" in traits and "no zone" in traits:
        place, other = traits["zone"]
        cause = f"has no time zone, but {quoted(other)} ({place}) has one"
        return Verdict(type, Problem(traits["no zone"], cause, "Give all times a zone or none"))
    return Verdict(type)


def _format(tally: Tally, known: ColumnType | None, others: Others) -> str | None:
    given = tally.reading.date_format if tally.reading else None
    theirs = known.date_format if known else None
    dates = tally.counts["date"] + tally.counts["month"]
    if given and tally.formats[given] == dates:
        return given
    if given and tally.counts["time"]:  # another format would break the cells that are read now
        return None
    formats = _fitting(tally)
    if len(formats) > 1 or tally.unlikely.intersection(formats):
        proven = others().formats
        for chosen in (
            [format for format in formats if _order(format) == _order(given)],
            [format for format in formats if format in proven],
            [format for format in formats if _order(format) == _order(theirs)],
        ):
            if chosen:
                formats = chosen
                break
        else:
            formats = []
    if theirs and len(formats) != 1 and tally.formats[theirs] == dates:
        return theirs
    return formats[0] if len(formats) == 1 else None


def _unread_date(tally: Tally) -> Problem:
    cell = tally.examples.get("date") or tally.examples["month"]
    formats = _fitting(tally)
    advice = f"Set data.date_format to {' or '.join(map(json.dumps, formats))}"
    if formats and tally.reading and tally.reading.date_format:
        remedy = f"{advice} if all dates are written so, and else mend the cell"
        return Problem(cell, "does not fit data.date_format", remedy)
    if len(formats) > 1:
        return Problem(cell, "is a date, but no cell tells the order of its parts", advice)
    if formats:
        remedy = f"{advice} if the years run from 1969 to 2068, and else write them in full"
        return Problem(cell, "is a date, but the column leaves the century in doubt", remedy)
    if not +tally.formats:
        return Problem(cell, "is a date in a spelling that is not read", "Write it as YYYY-MM-DD")
    best = max(sorted(tally.formats), key=tally.formats.__getitem__)
    cause = f"is not a date of the form {json.dumps(best)}, which others in the column have"
    return Problem(tally.misfits.get(best, cell), cause, "Write all dates in one way")
