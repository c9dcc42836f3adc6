"""Finding the rows of a table whose numbers are the sums of its other rows.

A few small numbers add up by chance, so each column that agrees counts by how unlikely that is.
All evidence is in digits: 6 stands for one in a million.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import F64, I64, Mask
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.formats import stored_batches
from orchestrator.tables.readers.layout import TOTAL
from orchestrator.tables.readers.parts import Batch, Part
from orchestrator.tables.readers.threads import in_threads
from orchestrator.tables.values import texts
from orchestrator.tables.values.cells import joined, kind_of, mask_of, matching

_MOST_ROWS = 2**20
"""As many as a spreadsheet has."""
_MOST_TYPED_ROWS = 2**17
"""A typed table is read so fast that the sums of a larger one would be felt."""
_COLUMNS_AT_EACH_END = 8
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_TOLERANCE = 1e-3
"""The cells may have been rounded after they were added up."""
_ENOUGH, _CALLED_TOTAL, _ODD_CELL, _IS_LAST, _DISAGREES = 6, 5, 2, 1, -0.5


class Cells(NamedTuple):
    numbers: F64
    """NaN where the cell is no number."""
    empty: Mask
    called_total: Mask


class Excerpt(NamedTuple):
    """The rows of a part that could be the total of a whole table, below the sum of the rest."""

    reading: Reading
    rows: I64
    columns: dict[str, Cells]


class Totals:
    """It takes a part's batches in order, and keeps the numbers of its outermost columns."""

    def __init__(self, part: Part, reading: Reading) -> None:
        self._part, self._reading = part, reading
        self._batches: dict[str, list[Cells]] = {}
        self._rows, self._most = 0, _MOST_ROWS if part.is_untyped else _MOST_TYPED_ROWS

    def wanted(self, batch: Batch) -> list[str]:
        """Return the columns of delimited text whose cells `add` will most likely need."""
        rows = batch.first_row - self._part.first_row + batch.table.num_rows
        is_summed = self._reading.refuses_footers and rows <= self._most
        return _outermost(batch.table.column_names) if is_summed else []

    def add(self, table: pa.Table, ready: Mapping[str, Cells]) -> None:
        if not self._reading.refuses_footers or not table.num_rows:
            return
        names = {field.name: None for field in table.schema if not field.type.num_fields}
        if not self._rows:
            self._batches = {name: [] for name in _outermost([*names])}
        self._rows += table.num_rows
        for name in list(self._batches):
            if self._rows > self._most or name not in names:
                del self._batches[name]
            else:
                self._batches[name].append(ready.get(name) or cells_of(table[name], self._reading))

    def read(self, types: Mapping[str, pa.DataType], rows: int) -> None:
        """Add the rows of a file that is surveyed by its metadata, if that costs little."""
        names = _outermost([name for name, type in types.items() if kind_of(type)])
        is_small = rows <= self._most and rows * self._part.files <= _MOST_ROWS
        if self._reading.refuses_footers and names and is_small:
            for batch in stored_batches(self._part, None, self._reading, names):
                self.add(batch.table, {})

    def marked(self, pieces: list[Part]) -> list[Part]:
        """Refuse a row of totals. If a filter may leave it out, note it in the pieces instead."""
        totals = _totals([*self._batches.values()], self._part.threads)
        rows = sorted(self._part.first_row + row for row, _ in totals)
        if not rows:
            return pieces
        if not getattr(self._reading, "filter", None):
            raise self._part.totals_error(rows[0], self._reading)
        return [replace(p, totals=tuple(row - p.first_row for row in rows)) for p in pieces]

    def excerpt(self) -> Excerpt | None:
        is_alone = self._part.is_untyped and self._part.files == 1
        if is_alone or not self._batches or getattr(self._reading, "filter", None):
            return None
        whole = {name: _joined(batches) for name, batches in self._batches.items()}
        values = {name: _finite(cells.numbers) for name, cells in whole.items()}
        largest = (np.abs(each).argmax() for each in values.values())
        rows = np.unique([*range(min(self._rows, 8)), *largest, self._rows - 1])
        columns = {}
        for name, cells in whole.items():
            with np.errstate(all="ignore"):
                rest = values[name].sum() - values[name][rows].sum()
            rest = np.nan if np.isnan(cells.numbers).all() else rest
            summed = Cells(np.array([rest]), np.array([False]), np.array([False]))
            columns[name] = _joined([summed, Cells(*(each[rows] for each in cells))])
        return Excerpt(self._reading, rows, columns)


def grand_total(excerpts: Sequence[Excerpt]) -> tuple[int, int] | None:
    """Return the part and the row of a total of all parts' other rows, if there is one."""
    names = [name for name in excerpts[0].columns if all(name in e.columns for e in excerpts)]
    columns = [[each.columns[name] for each in excerpts] for name in names]
    places = [(at, row) for at, each in enumerate(excerpts) for row in [None, *each.rows.tolist()]]
    found = (places[total] for total, end in _totals(columns) if end == len(places))
    return next(((at, row) for at, row in found if row is not None), None)


def _joined(parts: Sequence[Cells]) -> Cells:
    return parts[0] if len(parts) == 1 else Cells(*map(np.concatenate, zip(*parts, strict=True)))


def _finite(*parts: F64) -> F64:
    values = np.concatenate(parts)
    values[np.flatnonzero(~np.isfinite(values))] = 0
    return values


def _totals(in_parts: list[list[Cells]], threads: int = 1) -> list[tuple[int, int]]:
    """Return each row that adds up the others before some end, with that end."""

    def sums_of(parts: list[Cells]) -> dict[tuple[int, int], float]:
        if all(np.isnan(part.numbers).all() for part in parts):
            return {}
        with np.errstate(all="ignore"):
            return _sums(_finite(*(part.numbers for part in parts)))

    evidence: dict[tuple[int, int], list[float]] = {}
    is_large = any(len(parts) > 1 for parts in in_parts)
    for sums in in_threads(sums_of, in_parts, threads if is_large else 1):
        for span, digits in sums.items():
            evidence.setdefault(span, []).append(digits)
    if not evidence:
        return []
    # What adds up by chance does so early. One more row tells that it is not the last.
    lengths = np.cumsum([len(part.numbers) for part in in_parts[0]])
    needed = lengths.searchsorted(max(end for _, end in evidence), "right") + 1
    columns = [_joined(parts[:needed]) for parts in in_parts]
    return [
        (row, end)
        for (row, end), digits in evidence.items()
        if sum(digits) + _other_evidence(columns, row, end, len(digits)) >= _ENOUGH
    ]


def _outermost(names: list[str]) -> list[str]:
    return [*dict.fromkeys(names[:_COLUMNS_AT_EACH_END] + names[-_COLUMNS_AT_EACH_END:])]


def cells_of(column: pa.ChunkedArray, reading: Reading, parsed: pa.Array | None = None) -> Cells:
    """`parsed` are the plain numbers or the codes of a column of text, if they are known."""
    array, types = joined(column), pa.types
    if types.is_dictionary(array.type) and array.type.value_type in _TEXT:
        array = array.dictionary.cast(pa.large_string()).take(array.indices)
    if array.type in _TEXT:
        parsed = None if reading.missing else parsed  # it has lost those cells
        return _cells_of_text(array.cast(pa.large_string()), reading, parsed)
    if kind_of(array.type) == "number" and not types.is_duration(array.type):
        numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Cells(numbers, np.isnan(numbers), np.zeros(len(array), np.bool_))
    empty = mask_of(array.is_null(nan_is_null=True))
    return Cells(np.broadcast_to(np.nan, len(array)), empty, np.zeros(len(array), np.bool_))


def _cells_of_text(text: pa.Array, reading: Reading, parsed: pa.Array | None) -> Cells:
    empty = texts.are_empty(text)
    is_coded = parsed is not None and pa.types.is_dictionary(parsed.type)
    head = text[: 4 * texts.HEAD].drop_null()
    head = (head if len(head) >= 50 else text.drop_null())[:50]
    letter = "a-zA-Z" if texts.is_ascii(head) else r"\pL"  # which is slow to compile
    if not matching(head, rf"^[^{letter}]*\d[^{letter}]*$").any():
        distinct, places = texts.distinct_cells(parsed if is_coded else text)
        called_total = matching(distinct.cast(text.type), TOTAL).take(places.to_numpy())
        return Cells(np.broadcast_to(np.nan, len(text)), empty, called_total)
    if parsed is None or is_coded or pc.starts_with(text, "+").true_count:
        parsed = _numbers(text, reading.decimal)
    numbers = parsed.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    called_total = np.zeros(len(text), np.bool_)
    words = np.isnan(numbers) & ~empty
    if words.any() and texts.has_letters(text):
        called_total[words] = matching(text.filter(words), TOTAL)
    return Cells(numbers, empty, called_total)


def _numbers(text: pa.Array, decimal: str | None) -> pa.Array:
    """Parse what can be. The column's spelling is not yet known, and a wrong guess only misses."""
    numbers = texts.cast_to_first(text, [pa.float64()])
    if numbers is not None:
        return numbers
    has_commas = matching(text[:1000], r",(\d\d?|\d{4,})\D*$|\..*,").any()
    point, group = (",", ".") if decimal == "," or has_commas else (".", ",")
    is_time = pc.match_substring_regex(text, r"^\d+[-/:]")
    text = pc.if_else(is_time, None, text) if is_time.true_count else text
    text = texts.replaced(text, rf"[{group}'%\p{{Sc}}\pZ]", "")
    text = pc.replace_substring(text, point, ".")
    is_number = pc.match_substring_regex(text, r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    return pc.if_else(is_number, text, None).cast(pa.float64())


def _sums(values: F64) -> dict[tuple[int, int], float]:
    """Return the evidence for each row that is the sum of the others before some end."""
    excess, count = values.cumsum(), len(values)
    whole = excess[-1]
    excess /= values
    excess -= 2
    adds_up = np.abs(excess, out=excess) < _TOLERANCE
    sizes = np.abs(values, out=excess)
    # A sum of mixed signs meets a cell now and then, and in a series that doubles it always does.
    spans = {
        (row, row + 1)
        for row in np.flatnonzero(adds_up)[:20].tolist()
        if row and sizes[row] > sizes[:row].max() and adds_up[max(row - 1, 0) : row + 2].sum() == 1
    }
    for row in (0, int(sizes.argmax()), count - 1):
        doubles = row > 0 and adds_up[row - 1]
        if abs(whole - 2 * values[row]) < _TOLERANCE * sizes[row] and not doubles:
            spans.add((row, count))
    return {(row, end): _digits(values[:end], row) for row, end in spans}


def _digits(values: F64, row: int) -> float:
    """Return to how many digits the sum agrees, and by how many it stands out."""
    total, terms = values[row], np.delete(values, row)
    if np.count_nonzero(terms) < 3:
        return float(np.count_nonzero(terms) == 2) / 2
    step = np.diff(np.unique(np.append(values, 0))).min()
    if not np.allclose(values / step, np.round(values / step), rtol=0, atol=0.01):
        step /= 10  # the values lie on a finer grid, or on none
    # Two cells with one huge placeholder agree, however the rest adds up.
    rest = abs(total - terms[np.abs(terms - total).argmin()])
    agreement = min(rest, abs(total)) / max(step, 2 * abs(total - terms.sum()))
    return math.log10(max(agreement, 1)) + math.log10(max(abs(total) / np.abs(terms).max(), 1))


def _other_evidence(columns: list[Cells], row: int, end: int, agreeing: int) -> float:
    """Weigh the row's label, its numbers that are no sums, and the rows that could have matched."""
    numbers = [column for column in columns if not np.isnan(column.numbers[row])]
    digits = _DISAGREES * (len(numbers) - agreeing)
    if row == len(columns[0].numbers) - 1:
        digits += _IS_LAST
    elif row:
        digits -= math.log10(end)
    if any(column.called_total[row] for column in columns):
        return digits + _CALLED_TOTAL
    gaps = (gap[:end] for column in columns for gap in (column.empty, np.isnan(column.numbers)))
    if end > 5 and any(gap[row] and gap.sum() == 1 for gap in gaps):
        return digits + _ODD_CELL
    return digits
