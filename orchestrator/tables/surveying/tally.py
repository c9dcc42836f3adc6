"""What has been seen in a column of text. Tallies add up alike in any order."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.records.workflow import Reading
from orchestrator.tables.values.cells import Spelling

FEW = 12
"""Up to this many distinct whole numbers may be codes rather than amounts."""
STRAY_WORDS = 32
"""Typed text with more distinct words than this is text, whatever its other cells are."""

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
        return len(self.words) > STRAY_WORDS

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
