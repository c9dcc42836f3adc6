"""Finding the table among the lines of delimited text: titles are above it, a footer below."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise

from orchestrator.errors import InputError, quoted
from orchestrator.records.workflow import Data, Reading
from orchestrator.tables.readers.parts import Part, check_column_count

SEPARATORS = ",;|\t"
TOTAL = r"(?i)^\W*(grand |sub-? ?)?(totals?|sum|summe|gesamt\w*|totale|totaal)\b|.* total$"
_SUMMARY = r"(?i)\W*(all|overall|mean|average|avg|median|count|min|max)\W*"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**16
_NUMBER = re.compile(r"\W{0,2}\d[-+\d.,:/ eETZ]*\W?")
"""It takes in dates too. All that matters here is that the cell is no name."""
_NO_VALUE = {"", "?", "-", "na", "n/a", "nan", "null", "none", "inf", "-inf"}
_BLANK = re.compile(r"\n[^\S\n]+(?![^\n])")
_EMPTY = f' "\n{SEPARATORS}'
_EXCELS_HINT = re.compile(r'(?i)"?sep=(.)"?\1*\n?')


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def _rows(lines: Iterable[str], separator: str) -> list[_Row]:
    """Split lines into their rows that are not empty, as far as they can be split."""
    rows, line = [], 0
    reader = csv.reader((text.replace(separator, "\x1f") for text in lines), delimiter="\x1f")
    with suppress(csv.Error):
        for cells in reader:
            rows.append(_Row(line, list(map(str.strip, cells))))
            line = reader.line_num
    return [row for row in rows if any(row.cells)]


def _longest_run(rows: list[_Row]) -> list[_Row]:
    """Return the most rows in a row that have one number of cells, and if possible several."""
    runs = [list(run) for _, run in groupby(rows, lambda row: len(row.cells))]
    return max(runs[::-1], key=lambda run: (len(run[0].cells) > 1, len(run)), default=[])


def _merit(run: list[_Row]) -> tuple[bool, int, float, int]:
    """Rank the rows that one separator gives: by their count, and then their share of numbers."""
    cells = run[-1].cells if run else [""]
    numbers = len(list(filter(_NUMBER.fullmatch, cells)))
    return len(cells) > 1, len(run), numbers / len(cells), len(cells)


class _Sample:
    """Some lines, and the shape of the table that most of them belong to."""

    def __init__(self, lines: Sequence[str], separator: str | None) -> None:
        text = "".join(lines)
        marks = [separator] if separator else [mark for mark in SEPARATORS if mark in text]
        splits = {mark: _rows(lines, mark) for mark in marks or ","}
        runs = {mark: _longest_run(rows) for mark, rows in splits.items()}
        self.separator = max(runs, key=lambda mark: _merit(runs[mark]))
        self.rows, body = splits[self.separator], runs[self.separator]
        self.width = len(body[0].cells) if body else 0
        self.commas_mislead = self.separator != "," and len(runs.get(",", ())) == len(body)
        """Whether commas split the lines as evenly, as decimal commas can."""
        self._body = body[max(len(body) // 4, min(len(body) - 1, 1)) :]  # titles may be as wide
        self.columns = list(zip(*(row.cells for row in self._body), strict=True))
        self.used = [at for at, column in enumerate(self.columns) if any(column)]
        self.numeric = [at for at in self.used if _mostly_numbers(self.columns[at])]

    def fits(self, row: _Row) -> bool:
        """Return whether the row has the table's cells, give or take empty ones at its end."""
        return len(row.cells) > max(self.used, default=0) and not any(row.cells[self.width :])

    def is_note(self, row: _Row) -> bool:
        return not self.fits(row) or 2 * row.filled <= len(self.used)

    def is_data(self, row: _Row) -> bool:
        """Return whether the row has numbers where the table does, or else its words."""
        if not self.fits(row):
            return False
        cells = [row.cells[at] for at in self.numeric if row.cells[at].lower() not in _NO_VALUE]
        if cells:
            return all(map(_NUMBER.fullmatch, cells))
        return any(self.recurs(row, at) for at in self.used)

    def may_be_data(self, row: _Row) -> bool:
        """Return whether any cell is like those of its column. Names such as 0, 1, 2 are not."""
        if not self.fits(row):
            return False
        numbers = [row.cells[at] for at in self.numeric if _NUMBER.fullmatch(row.cells[at])]
        if len(numbers) > 2 and all(map(str.isdecimal, numbers)):
            return any(int(b) - int(a) != 1 for a, b in pairwise(numbers))
        return bool(numbers) or any(self.recurs(row, at) for at in self.used)

    def recurs(self, row: _Row, at: int) -> bool:
        others = (other.cells for other in self._body if other.cells[at] == row.cells[at] != "")
        return any(cells != row.cells for cells in others)

    def is_header(self, row: _Row) -> bool:
        """Return whether the row could hold names. Years and wavelengths come in order."""
        if not self.is_data(row):
            return self.fits(row)
        with suppress(ValueError):
            numbers = [float(row.cells[at]) for at in self.numeric]
            return len(numbers) > 2 and all(a < b for a, b in pairwise(numbers))
        return False


def _mostly_numbers(column: Sequence[str]) -> bool:
    cells = [cell for cell in column[:20] if cell.lower() not in _NO_VALUE]
    return 2 * len(list(filter(_NUMBER.fullmatch, cells))) > len(cells)


@dataclass(frozen=True)
class TableLines:
    lines: Iterator[str]
    """The first lines come one by one, and the others many at a time."""
    above: int
    """How many lines of the file come before them."""
    separator: str | None
    """The separator, if it is set or the file declares it."""


def table_lines(part: Part, reading: Reading) -> TableLines:
    """Return the header and the rows. A repeated header becomes an empty line."""
    above, separator = reading.skip_rows or 0, reading.separator
    lines = part.lines(reading.model_copy(update={"skip_rows": None}), singly=above + _SAMPLE_LINES)
    head = [*islice(lines, above), *_some(lines)]
    if reading.use.replays_release:
        return TableLines(chain(head[above:], lines), above, separator)
    for line in head[above : above + 1]:  # to split a line of a million cells takes minutes
        check_column_count(max(map(line.count, separator or SEPARATORS)) + 1, part.name)
    if "skip_rows" in reading.use.inherited:
        above = _inherited_skip(head, above, reading)
    hint = _EXCELS_HINT.fullmatch(head[above]) if head[above:] else None
    if hint:
        above, separator = above + 1, hint[1]
    sample = _Sample(head[above:], separator)
    first = _first_row(sample, reading)
    if first is None:
        return TableLines(chain(head[above:], lines), above, separator)
    if sample.commas_mislead and len(first.cells) == sample.width > 1:
        separator = sample.separator
    start = above + first.line
    header = head[start]
    rest: Iterator[str] = chain(head[start + 1 :], lines)
    if reading.columns is None:
        _refuse_headerless(part, reading, sample, first)
        rest = _without(header, rest) if _is_unmistakable(sample, first) else rest
        header = _widened(header, sample, first)
    elif _folded(first.cells) == _folded(reading.columns) and _is_unmistakable(sample, first):
        header, rest, start = "", _without(header, rest), start + 1
    elif first is sample.rows[0]:  # empty rows at the top may be wanted
        header, rest, start = "", chain(head[above:start], [header], rest), above
    rest = _without_footer(rest, part, reading, sample) if reading.skip_footer else rest
    return TableLines(chain([header] if header else [], rest), start, separator)


def _some(lines: Iterator[str]) -> Iterator[str]:
    size = 0
    for count, line in enumerate(lines, 1):
        yield line
        size += len(line)
        if count == _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and count > 8):
            return


def _folded(names: Iterable[str]) -> list[str]:
    return [name.casefold() for name in names]


def _inherited_skip(head: list[str], count: int, reading: Reading) -> int:
    """Return how many of the lines that another table skips hold no row of this one."""
    sample = _Sample(head[count:], reading.separator)
    if reading.columns is None:
        first = sample.rows[:1]
        return count if first and (sample.is_header(first[0]) or not sample.fits(first[0])) else 0
    sample = sample if sample.rows else _Sample(head, reading.separator)
    skipped = (_rows([line], sample.separator) for line in head[:count])
    return next(
        (at for at, rows in enumerate(skipped) if any(map(sample.may_be_data, rows))), count
    )


def _first_row(sample: _Sample, reading: Reading) -> _Row | None:
    """Return the row below the titles. Unless it is clear that they are titles, there are none."""
    rows = sample.rows
    if reading.skip_rows == 0 or sample.width < 2:
        return next(iter(rows), None)
    if reading.columns is not None:
        titles = (len(row.cells) == 1 and not _NUMBER.fullmatch(row.cells[0]) for row in rows)
        return next((row for row, title in zip(rows, titles, strict=True) if not title), None)
    full = next((row for row in rows if row.filled >= len(sample.used) and sample.fits(row)), None)
    for row, below in zip(rows, [*rows[1:], None], strict=True):
        is_set_off = below and (below.line > row.line + 1 or row.cells[0].startswith("#"))
        names = below if is_set_off else full
        if names and names.line > row.line and row.cells[0] and _holds_names(sample, names):
            continue
        if below and _has_row_names(sample, row) and not sample.is_header(below):
            return row
        if not sample.is_note(row):
            return row if sample.is_header(row) else rows[0]
    return rows[0]


def _holds_names(sample: _Sample, row: _Row) -> bool:
    return bool(sample.numeric) and not (sample.is_note(row) or sample.may_be_data(row))


def _has_row_names(sample: _Sample, header: _Row) -> bool:
    """Return whether each row starts with a name that has no cell in the header, as in R."""
    if sample.fits(header) or not 1 < header.filled == len(header.cells) == sample.width - 1:
        return False
    names = sample.columns[0]
    return len(names) > 1 and len(set(names)) == len(names) and header.cells[0] != names[0]


def _widened(line: str, sample: _Sample, header: _Row) -> str:
    """Give the header's line as many cells as the rows have."""
    if _has_row_names(sample, header) and line.startswith('"'):  # R quotes, unlike a lost name
        return sample.separator + line
    if sample.fits(header) and len(header.cells) > sample.width > 1:
        return line.rstrip().removesuffix(sample.separator) + "\n"
    return line


def _is_unmistakable(sample: _Sample, header: _Row) -> bool:
    """Return whether a line that equals the header cannot be a row."""
    if header.filled < 2 or not sample.fits(header):
        return False
    if any(len(name) > 2 and not _NUMBER.fullmatch(name) for name in header.cells):
        return True
    if sample.is_data(header):  # 0,1,2 is a row, unless the rows have fractions
        others = ({*sample.columns[at]} - {header.cells[at]} for at in sample.numeric)
        fractions = (cells and all("." in cell for cell in cells) for cells in others)
        return header.filled > 2 and "." not in "".join(header.cells) and any(fractions)
    return bool(sample.numeric)


def _without(header: str, texts: Iterator[str]) -> Iterator[str]:
    header = header.rstrip("\n").lower()
    start = re.split(r"[^ -~]", header[:32])[0]
    alike = re.compile(rf"\n\ufeff*+{re.escape(start)}.*(?=(\n?))", re.IGNORECASE)

    def unless_header(found: re.Match[str]) -> str:
        line = found[0][1:] + found[1]
        is_header = len(line) < len(header) + 3 and line.strip("\ufeff\n").lower() == header
        return "\n" if is_header else found[0]

    return (alike.sub(unless_header, "\n" + text)[1:] for text in texts)


def blanked(text: str) -> str:
    """Empty the lines that hold only white space."""
    return _BLANK.sub("\n", "\n" + text)[1:]


def _refuse_headerless(part: Part, reading: Reading, sample: _Sample, first: _Row) -> None:
    if not isinstance(reading, Data) or reading.skip_rows is not None:
        return
    if len(sample.rows) < 4 or first is not sample.rows[0] or not sample.is_data(first):
        return
    words = [at for at in sample.used if at not in sample.numeric]
    if words:
        numbers = [first.cells[at] for at in sample.numeric]
        may_be_names = numbers and all(re.fullmatch(r"((19|20)\d\d)?", cell) for cell in numbers)
        is_row = not may_be_names and all(sample.recurs(first, at) for at in words)
    else:
        has_fractions = any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in first.cells)
        is_row = (has_fractions or _is_in_range(sample, first)) and not sample.is_header(first)
    if is_row:
        raise InputError(
            f"{part.name} has no header: its first line, "
            f"{quoted(sample.separator.join(first.cells))}, is like the rows below it. Name the "
            "columns in data.columns, or set data.skip_rows to 0 if those are their names."
        )


def _is_in_range(sample: _Sample, row: _Row) -> bool:
    """Return whether whole numbers are out of order, and each within its column's range."""
    with suppress(ValueError):
        numbers = [int(row.cells[at]) for at in sample.used]
        columns = ([float(cell) for cell in sample.columns[at] if cell] for at in sample.used)
        within = (min(c) <= n <= max(c) for n, c in zip(numbers, columns, strict=True))
        return sorted(numbers) not in (numbers, list(range(len(numbers)))) and all(within)
    return False


def _is_empty(line: str) -> bool:
    return not line.strip(_EMPTY)


def _without_footer(
    lines: Iterator[str], part: Part, reading: Reading, sample: _Sample
) -> Iterator[str]:
    """Leave out the last lines. Empty ones at the very end do not count.

    A count that was set for another table, or for several files, may be too high for this one.
    """
    count = reading.skip_footer or 0
    last: deque[str] = deque()
    above: deque[str] = deque(maxlen=_SAMPLE_LINES)
    tail = ""
    for text in lines:
        tail += text
        early, *late = tail.rstrip(_EMPTY).rsplit("\n", count + _SAMPLE_LINES)
        if len(late) == count + _SAMPLE_LINES:
            yield tail[: len(early) + 1]
            tail = tail[len(early) + 1 :]
    for line in re.findall(r".*\n|.+", tail):
        last.append(line)
        while len(last) > count and not _is_empty(line):
            above.append(last.popleft())
            yield above[-1]
    footer = list(last)
    rows = _rows(footer, sample.separator)
    if "skip_footer" in reading.use.inherited:
        yield from footer[: next((r.line for r in rows if _is_footer(sample, r)), len(footer))]
    elif part.files > 1:
        sample = _Sample(above, sample.separator) if above else sample
        ends = (r.line for r in rows if _is_footer(sample, r) or _stands_out(sample, r))
        yield from footer[: next(ends, len(footer))]


def _stands_out(sample: _Sample, row: _Row) -> bool:
    """Return whether a cell is unlike its column's, or most numbers lie far above theirs."""
    high = []
    for at in sample.used:
        cell, column = row.cells[at], sample.columns[at]
        if at in sample.numeric and _NUMBER.fullmatch(cell):
            high.append(_size(cell) > 2 * max(map(_size, column)))
        elif cell not in column:
            are_levels = 10 * len(set(column)) < len(column)
            if not cell or are_levels or re.fullmatch(_SUMMARY, cell):
                return True
    return 2 * high.count(True) >= len(high) > 0


def _size(cell: str) -> float:
    """Return a number's magnitude, taking the last of its marks for the decimal one."""
    with suppress(ValueError):
        return float(re.sub(r"[^\d.]|\.(?=.*\.)", "", cell.replace(",", ".")))
    return 0


def _is_footer(sample: _Sample, row: _Row) -> bool:
    if not sample.fits(row):
        return True
    at, text = next((at, cell) for at, cell in enumerate(row.cells) if cell)
    if _NUMBER.fullmatch(text) or text.lower() in _NO_VALUE or sample.columns[at].count(text) > 1:
        return False
    is_sentence = row.filled == 1 < sample.width and re.search("[ :]", text)
    return bool(is_sentence or at in sample.numeric or re.match(TOTAL, text))


def footer_length(part: Part, reading: Reading, separator: str, width: int) -> int:
    """Return the `skip_footer` that leaves out the last lines with another number of cells."""
    lines = list(deque(part.lines(reading), _SAMPLE_LINES))
    while lines and _is_empty(lines[-1]):
        lines.pop()
    length = 0
    for count, line in enumerate(reversed(lines), 1):
        for row in _rows([line], separator):
            if len(row.cells) == width:
                return length if width > 1 else 0
            length = count
    return 0
