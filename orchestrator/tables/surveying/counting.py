"""Counting the spellings in some cells of text.

`tally_of_each` defines a tally. The other functions lead to the same decisions with less work.
"""

import re
from collections.abc import Callable
from functools import partial, reduce
from itertools import filterfalse
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import I64, Mask
from orchestrator.records.workflow import Reading
from orchestrator.tables.surveying.tally import FEW, STRAY_WORDS, Example, Tally, Trait
from orchestrator.tables.values import cells, dates, numerals, texts
from orchestrator.tables.values.cells import Spelling

_FITS_NO_NUMBER = re.compile(r"[/:]|%.[-.]%.[-.]%")
"""Formats of dates, such as %d/%m/%Y, that no plain number fits."""
_SHORT_LIST, _LONG_LIST = 2**8, 2**11

Place = Callable[[pa.Scalar], str]
"""Names the place where a cell first occurs."""
First = Callable[[str, bool], Example | None]
"""Gives the first number that matches a pattern, or the first that does not."""


def tally_of(
    distinct: pa.Array, counts: I64, reading: Reading, place: Place, *, typed: bool = False
) -> Tally:
    """Tally as `tally_of_each` does. Of very many cells, one stands for all of its shape."""
    if len(distinct) > _LONG_LIST and not reading.date_format:
        some, weights = _one_of_each_shape(distinct, counts)
        if 2 * len(some) < len(distinct) and not cells.matching(some, dates.ANY_MONTH).any():
            tally = tally_of_each(some, weights, reading, place, typed=typed)
            digits_matter = tally.formats or tally.lengths == {4}  # days, and years
            lacks_some = (tally.values and tally.has_few) or (tally.words and not tally.is_wordy)
            if not (digits_matter or lacks_some):
                return tally
    return tally_of_each(distinct, counts, reading, place, typed=typed)


def _one_of_each_shape(distinct: pa.Array, counts: I64) -> tuple[pa.Array, I64]:
    """Return the first cells, and the first of each later shape, with the counts of the shapes."""
    shapes = texts.distinct_cells(texts.shapes(distinct))[1].to_numpy()
    is_first = np.diff(np.maximum.accumulate(shapes), prepend=-1) > 0
    chosen = np.union1d(np.flatnonzero(is_first), np.arange(texts.HEAD))
    totals = np.bincount(shapes, counts).astype(np.int64)
    return distinct.take(chosen), np.where(is_first[chosen], totals[shapes[chosen]], 0)


def tally_of_each(
    distinct: pa.Array, counts: I64, reading: Reading, place: Place, *, typed: bool = False
) -> Tally:
    """Tally cleaned cells, each of which occurs `counts` times.

    In `typed` text, a cell that only resembles a number or a date, such as 1.2.3, is a word.
    """
    tally = Tally(reading)
    placed: dict[int, Example] = {}

    def example(mask: Mask) -> Example:
        at = int(mask.argmax())
        if at not in placed:
            placed[at] = place(distinct[at]), distinct[at].as_py()
        return placed[at]

    def note(trait: Trait, mask: Mask) -> None:
        tally.note(trait, example(mask) if mask.any() else None)

    found = cells.spellings(distinct, reading)
    nothing = np.zeros(len(distinct), np.bool_)
    dated = found.get("date", nothing) | found.get("month", nothing)
    unread = dated.copy()
    for format, years in dates.years_by_format(distinct, dated).items():
        fits = years > 0
        unread &= ~fits
        tally.formats[format] = int(counts[fits].sum())
        if (dated & ~fits).any():
            tally.misfits[format] = example(dated & ~fits)
        if "%y" in format and years.max() >= dates.DOUBTFUL_YEAR:
            tally.unlikely.add(format)
    if found.get("month", nothing).any():
        note("no month", found["month"] & unread)
        note("no period", found["month"] & ~cells.matching(distinct, dates.PERIOD))
    if typed:
        unread &= found.get("date", nothing)
        if found.get("numeral", nothing).any():
            unread |= found["numeral"] & ~cells.matching(distinct, numerals.AMOUNT)
        found = {spelling: mask & ~unread for spelling, mask in found.items()}
        found["category"] |= unread
        tally.words = set(distinct.filter(found["category"])[: STRAY_WORDS + 1].to_pylist())
    for spelling, mask in found.items():
        if mask.any():
            tally.counts[spelling] = int(counts[mask].sum())
            tally.examples[spelling] = example(mask)

    def among(*spellings: Spelling) -> Mask:
        return reduce(or_, (found[s] for s in spellings if s in found), nothing)

    values = distinct.filter(among(*found) & ~found["category"])
    if len(values):
        tally.values = set(values[: FEW + 1].to_pylist())
        lengths = pc.utf8_length(values).to_numpy()
        tally.lengths = {int(lengths.min()), int(lengths.max())}
    numbers, times = among("number", "digits", "numeral"), among(*cells.DATES)
    if numbers.any():
        text = numerals.bare(distinct, reading)
        signed = numerals.with_plain_sign(text) if tally.counts["numeral"] else text

        def first(written: pa.Array, pattern: str, matches: bool) -> Example | None:
            mask = numbers & (cells.matching(written, pattern) == matches)
            return example(mask) if mask.any() else None

        _note_digits(tally, partial(first, text))
        _note_marks(tally, partial(first, signed))
    if times.any():
        format = reading.date_format or ""
        zoned = cells.mask_of(dates.has_zone(distinct, format))
        note("zone", times & zoned)
        note("no zone", times & ~zoned)
        note("clock", times & cells.mask_of(dates.has_clock(distinct, format)))
        if zoned.any():
            note("offset", times & zoned & ~cells.matching(distinct, dates.UTC))
    return tally


def numbers_in(text: pa.Array, reading: Reading) -> pa.Array | None:
    """Parse cleaned cells, if some are plain numbers and the rest are missing."""
    if not _FITS_NO_NUMBER.search(reading.date_format or "/"):
        return None
    head = text[: texts.HEAD]
    if texts.has_letters(head) and cells.plain_numbers(head, reading) is None:
        return None
    parsed = numerals.plain(cells.without_usually_missing(text), reading)
    return None if parsed is None or parsed.null_count == len(parsed) else parsed


def tally_of_numbers(
    text: pa.Array, parsed: pa.Array, reading: Reading, place: Place
) -> tuple[Tally, pa.Array] | None:
    """Tally plain numbers in a few calls, and return the distinct cells that were looked at.

    Either those must be few, or the first must show all that a decision can use.
    """
    for some in (text[: texts.HEAD], text) if pa.types.is_floating(parsed.type) else (text,):
        distinct = pc.unique(some)
        if len(distinct) > _SHORT_LIST:
            return None
        tally = _tally_of_list(distinct, reading, place)
        has_one_mark = reading.decimal or "unfit for ," in tally.traits
        if has_one_mark and "fraction" in tally.traits and not tally.has_few:
            break
    tally.counts["number"] = len(parsed) - parsed.null_count
    return tally, distinct


def _tally_of_list(distinct: pa.Array, reading: Reading, place: Place) -> Tally:
    listed = distinct.to_pylist()
    words = [word for word in listed if word and word not in cells.NA_WORDS]
    tally = Tally(reading, values=set(words[: FEW + 1]))
    placed: dict[str, Example] = {}

    def first(pattern: str, matches: bool) -> Example | None:
        for word in (filter if matches else filterfalse)(re.compile(pattern).search, words):
            if word not in placed:
                placed[word] = place(distinct[listed.index(word)]), word
            return placed[word]
        return None

    example = first("", True)
    if example:
        tally.examples["number"], tally.lengths = example, set(map(len, words))
        _note_digits(tally, first)
        _note_marks(tally, first)
    return tally


def _note_digits(tally: Tally, first: First) -> None:
    """Note the traits of numbers, but none that can no longer bear on how the column is read."""
    tally.note("fraction", first(cells.whole_pattern(tally.decimal), False))
    if "fraction" not in tally.traits:
        tally.note("padded", first(r"^-?0\d", True))
        if min(tally.lengths) > 3:  # shorter numbers are no postcodes
            tally.note("not round", first("0$", False))
        if tally.lengths == {4}:
            tally.note("not a year", first("^(19|20)", False))


def _note_marks(tally: Tally, first: First) -> None:
    if tally.decimal:
        return
    tally.note("has .", first(r"\.", True))
    if tally.counts["numeral"]:
        tally.note("has ,", first(",", True))
        tally.note("unfit for .", first(numerals.NUMBERS["."], False))
        tally.note("unfit for ,", first(numerals.NUMBERS[","], False))
    elif "has ." in tally.traits:
        tally.note("unfit for ,", first(r"^([^.]*|[-+]?[1-9]\d?\d?\.\d{3})$", False))
    if "unfit for ," not in tally.traits:
        tally.note("short", first(r"^[1-9]\d\d?$", True))
        if "has ." in tally.traits:
            tally.note("ends in 0", first(r"\.\d\d0$", True))
