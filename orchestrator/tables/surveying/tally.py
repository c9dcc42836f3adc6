"""Counting the spellings in a column of text. Tallies add up alike in any order."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Literal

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
        if mask.any():
            tally.traits[trait] = example(mask)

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
        _note_numbers(numerals.bare(distinct, reading), numbers, tally, note)
    if times.any():
        format = reading.date_format or ""
        zoned = cells.mask_of(dates.has_zone(distinct, format))
        note("zone", times & zoned)
        note("no zone", times & ~zoned)
        note("clock", times & cells.mask_of(dates.has_clock(distinct, format)))
        if zoned.any():
            note("offset", times & zoned & ~cells.matching(distinct, dates.UTC))
    return tally


def tally_of_fractions(
    text: pa.Array, reading: Reading, place: Callable[[pa.Scalar], str]
) -> tuple[Tally, pa.Array] | None:
    """Tally and parse cleaned cells, if all are plain numbers and the first few tell all else."""
    if not numerals.has_point(text) or not _FITS_NO_NUMBER.search(reading.date_format or "/"):
        return None
    numbers = numerals.plain(cells.without_usually_missing(text), reading)
    if numbers is None:
        return None
    head = pc.unique(text[: texts.HEAD])
    tally = tally_of(head, np.ones(len(head), np.int64), reading, place)
    has_one_mark = reading.decimal or "unfit for ," in tally.traits
    if tally.has_few or "fraction" not in tally.traits or not has_one_mark:
        return None
    tally.counts["number"] = len(numbers) - numbers.null_count
    return tally, numbers


def _note_numbers(
    text: pa.Array, numbers: Mask, tally: Tally, note: Callable[[Trait, Mask], None]
) -> None:
    """Note the traits of numbers, but none that can no longer bear on how the column is read."""
    decimal = tally.reading.decimal if tally.reading else None
    note("fraction", numbers & ~cells.matching(text, cells.whole_pattern(decimal)))
    if "fraction" not in tally.traits:
        note("padded", numbers & cells.matching(text, r"^-?0\d"))
        if min(tally.lengths) > 3:  # shorter numbers are no postcodes
            note("not round", numbers & ~cells.mask_of(pc.ends_with(text, "0")))
        if tally.lengths == {4}:
            note("not a year", numbers & ~cells.matching(text, r"^(19|20)"))
    if decimal:
        return
    dotted = numbers & cells.mask_of(pc.match_substring(text, "."))
    note("has .", dotted)
    if tally.counts["numeral"]:
        text = numerals.with_plain_sign(text)
        note("has ,", numbers & cells.mask_of(pc.match_substring(text, ",")))
        note("unfit for .", numbers & ~cells.matching(text, numerals.NUMBERS["."]))
        note("unfit for ,", numbers & ~cells.matching(text, numerals.NUMBERS[","]))
    elif dotted.any():
        note("unfit for ,", dotted & ~cells.matching(text, r"^[-+]?[1-9]\d?\d?\.\d{3}$"))
    if "unfit for ," not in tally.traits:
        note("short", numbers & cells.matching(text, r"^[1-9]\d\d?$"))
        if "has ." in tally.traits:
            note("ends in 0", numbers & cells.matching(text, r"\.\d\d0$"))
