"""Counting the spellings in a column of text. Tallies add up alike in any order."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import filterfalse
from operator import or_
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import I64, Mask
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import cells, dates, numerals, texts
from orchestrator.tables.values.cells import Spelling

FEW = 12
"""Up to this many distinct whole numbers may be codes rather than amounts."""
_STRAY_WORDS = 32
"""Typed text with more distinct words than this is text, whatever its other cells are."""
_FITS_NO_NUMBER = re.compile(r"[/:]|%.[-.]%.[-.]%")
"""Formats of dates, such as %d/%m/%Y, that no plain number fits."""
_SHORT_LIST = 256

Trait = Literal[
    "fraction",
    "padded",
    "not a year",
    "has .",
    "has ,",
    "unfit for .",
    "unfit for ,",
    "ends in 0",
    "short",
    "clock",
    "zone",
    "no zone",
    "offset",
    "no month",
    "no period",
    "not round",
]
"""What a single cell can prove about its column. It is unfit for a decimal mark that fails it."""
Example = tuple[str, str]
"""The place and the text of a cell."""
First = Callable[[str, bool], Example | None]
"""Gives the first number that matches a pattern, or the first that does not."""


@dataclass
class Tally:
    """What has been seen in the text of one column."""

    reading: Reading | None = None
    """The options that the text was read with."""
    counts: Counter[Spelling] = field(default_factory=Counter)
    examples: dict[Spelling, Example] = field(default_factory=dict)
    traits: dict[Trait, Example] = field(default_factory=dict)
    formats: Counter[str] = field(default_factory=Counter)
    """How many of the dates and months each format reads."""
    misfits: dict[str, Example] = field(default_factory=dict)
    """A date that each format does not read."""
    unlikely: set[str] = field(default_factory=set)
    """The formats that give a two-digit year whose century is in doubt."""
    lengths: set[int] = field(default_factory=set)
    """The extreme lengths of the cells that are not words, among others. Not so for fractions."""
    values: set[str] = field(default_factory=set)
    """The distinct cells that are not words, until there are more than a few."""
    words: set[str] = field(default_factory=set)
    """The distinct words of typed text, until there are more than stray ones."""

    @property
    def is_wordy(self) -> bool:
        """Whether no further cell can make it anything but text. The counts are then partial."""
        return len(self.words) > _STRAY_WORDS

    @property
    def has_few(self) -> bool:
        return len(self.values) <= FEW

    @property
    def are_whole(self) -> bool:
        """Whether the cells that are not words are all plain whole numbers."""
        return self.counts.keys() - {"category"} == {"number"} and "fraction" not in self.traits

    @property
    def are_padded(self) -> bool:
        return self.are_whole and "padded" in self.traits

    @property
    def have_one_width(self) -> bool:
        """Whether they are whole numbers of one length, as postcodes are.

        Years do not count, and neither do many round amounts.
        """
        if not self.has_few and "not round" not in self.traits:
            return False
        width = max(self.lengths) if self.are_whole and len(self.lengths) == 1 else 0
        return width > 4 or (width == 4 and "not a year" in self.traits)

    @property
    def decimal(self) -> str | None:
        return self.reading.decimal if self.reading else None

    def note(self, trait: Trait, example: Example | None) -> None:
        if example:
            self.traits[trait] = example

    def are_few_like(self, pattern: str) -> bool:
        """Return whether the cells that are not words are few, and all match."""
        return self.has_few and all(re.fullmatch(pattern, cell) for cell in self.values)

    def add(self, other: "Tally") -> None:
        self.reading = self.reading or other.reading
        self.counts += other.counts
        self.formats += other.formats
        self.examples = self.examples | other.examples | self.examples
        self.traits = other.traits | self.traits
        self.misfits = other.misfits | self.misfits
        self.unlikely |= other.unlikely
        self.lengths |= other.lengths
        if self.has_few:
            self.values |= other.values
        if not self.is_wordy:
            self.words |= other.words


def tally_of(
    distinct: pa.Array,
    counts: I64,
    reading: Reading,
    place: Callable[[pa.Scalar], str],
    *,
    typed: bool = False,
) -> Tally:
    """Tally cleaned cells, each of which occurs `counts` times, and first in its `place`.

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
        tally.words = set(distinct.filter(found["category"])[: _STRAY_WORDS + 1].to_pylist())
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

        def first(among: pa.Array, pattern: str, matches: bool) -> Example | None:
            mask = numbers & (cells.matching(among, pattern) == matches)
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


class Numbers(NamedTuple):
    tally: Tally
    parsed: pa.Array
    distinct: pa.Array
    """The distinct cells, or the first of them if some are fractions."""


def tally_of_numbers(
    text: pa.Array, reading: Reading, place: Callable[[pa.Scalar], str]
) -> Numbers | None:
    """Tally cleaned cells in a few calls, if all are plain numbers.

    Either the distinct ones must be few, or the first must show all that a decision can use.
    """
    if not _FITS_NO_NUMBER.search(reading.date_format or "/"):
        return None
    parsed = numerals.plain(cells.without_usually_missing(text), reading)
    if parsed is None or parsed.null_count == len(parsed):
        return None
    for some in (text[: texts.HEAD], text) if pa.types.is_floating(parsed.type) else (text,):
        distinct = pc.unique(some)
        if len(distinct) > _SHORT_LIST:
            return None
        tally = _tally_of_list(distinct, reading, place)
        has_one_mark = reading.decimal or "unfit for ," in tally.traits
        if has_one_mark and "fraction" in tally.traits and not tally.has_few:
            break
    tally.counts["number"] = len(parsed) - parsed.null_count
    return Numbers(tally, parsed, distinct)


def _tally_of_list(
    distinct: pa.Array, reading: Reading, place: Callable[[pa.Scalar], str]
) -> Tally:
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
