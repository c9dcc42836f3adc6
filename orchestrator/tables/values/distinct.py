"""A column's distinct values with their counts, in a summary that adds up the same in any order."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from orchestrator.exact.arrays import F64, I64, U64, Array

SKETCH = 2**13
_EXACT_IN_FLOAT64 = 2**53
_FEWEST_REPEATS = 17
"""Where chance would repeat this many values, it repeats almost none less than once in 100,000."""


def count_numbers(column: pa.Array) -> tuple[Array, I64]:
    return np.unique(_present(column), return_counts=True)


def _present(column: pa.Array) -> Array:
    present = column.drop_null() if column.null_count else column
    return np.asarray(present.to_numpy(zero_copy_only=False))


def count_small(column: pa.Array) -> I64 | None:
    """Return how often each number occurs, if all are whole ones from 0 to 255."""
    numbers = _present(column)
    with np.errstate(invalid="ignore"):
        small = numbers.astype(np.uint8)
    return np.bincount(small) if np.array_equal(small, numbers) else None


@dataclass(frozen=True)
class Distinct:
    """All distinct values, or of more than `size` a fair sample: those with the smallest hashes."""

    hashes: U64
    values: F64
    counts: I64
    """The number of rows that have each value. It is exact in a sample too."""
    size: int

    @classmethod
    def of(cls, hashes: U64, values: F64, counts: I64, size: int = SKETCH) -> "Distinct":
        """Summarise values that may be listed more than once."""
        hashes, first, places = np.unique(hashes, return_index=True, return_inverse=True)
        totals = np.bincount(places, counts).astype(np.int64)
        return cls(hashes[:size].copy(), values[first[:size]], totals[:size].copy(), size)

    @classmethod
    def of_numbers(cls, given: Array, counts: I64, size: int = SKETCH) -> "Distinct":
        """Summarise numbers of any width. Integers that even a float64 merges stay apart."""
        values = given.astype(np.float64) + 0.0
        hashes = pd.util.hash_array(values.view(np.uint64) + np.uint64(1))
        if given.dtype.kind in "iu":
            with np.errstate(invalid="ignore"):
                left_over = given - values.astype(given.dtype)
            hashes += left_over.astype(np.uint64)
        kept = np.flatnonzero(~np.isnan(values))
        if len(kept) > size:
            kept = kept[np.argpartition(hashes[kept], size)[:size]]
        return cls.of(hashes[kept], values[kept], counts[kept], size)

    def __add__(self, other: "Distinct") -> "Distinct":
        return Distinct.of(
            np.concatenate([self.hashes, other.hashes]),
            np.concatenate([self.values, other.values]),
            np.concatenate([self.counts, other.counts]),
            self.size,
        )

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def is_sample(self) -> bool:
        return len(self) == self.size

    @property
    def rows(self) -> int:
        """The number of rows that have the values which are held."""
        return int(self.counts.sum())

    @property
    def step(self) -> int:
        """The largest step in which these whole numbers could have been counted."""
        return int(np.gcd.reduce((self.values - self.values[0]).astype(np.int64)))

    @property
    def is_serial(self) -> bool:
        """Whether these whole numbers were handed out, and not measured.

        Measurements that lie close together repeat by chance. Serial numbers do not, whatever
        their start, step, gaps and order.
        """
        if len(self) < _FEWEST_REPEATS or np.abs(self.values).max() >= _EXACT_IN_FLOAT64:
            return False
        repeated = np.count_nonzero(self.counts > 1)
        held = float(self.hashes[-1]) / 2.0**64 if self.is_sample else 1
        usual_gap = held * np.median(np.diff(np.sort(self.values))) / self.step
        by_chance = len(self) * np.log(2) / usual_gap / 2
        mostly_single = 2 * (len(self) - repeated) >= self.rows
        return bool(mostly_single and by_chance >= max(_FEWEST_REPEATS, 6 * repeated))

    @property
    def are_times(self) -> bool:
        """Whether they are like 2024, 202401 or 20240131, or Unix times of 2004 to 2039."""
        values = self.values
        low, high = values.min(), values.max()
        for unit in (1, 10**3, 10**6):
            earliest = 1.1e9 if self.step % (60 * unit) else 1e8  # whole minutes from 1973
            if earliest * unit <= low and high <= 2.2e9 * unit:
                return True
        for digits, most in ((8, 31), (6, 12)):
            if low >= 10 ** (digits - 1):
                values, part = np.divmod(values, 100)
                if not 1 <= part.min() <= part.max() <= most:
                    return False
        return bool(values.min() >= 1700 and values.max() <= 2040)


@dataclass(frozen=True)
class Common:
    """The numbers that many rows have, which a sample of the distinct ones would miss.

    A number that is common in a table is so in one of its parts. A count-min sketch has its rows,
    also those of the parts in which it is rare.
    """

    RAREST: ClassVar = 2**11
    values: F64
    sketch: F64

    @classmethod
    def of(cls, values: F64, counts: I64) -> "Common":
        sketch = np.bincount(_slots(values).ravel(), np.tile(counts, 2), 2 * SKETCH)
        return cls(values[counts * cls.RAREST >= counts.sum()], sketch)

    def __add__(self, other: "Common") -> "Common":
        both = Common(np.union1d(self.values, other.values), self.sketch + other.sketch)
        return Common(both.values[both.counts * self.RAREST >= both.rows], both.sketch)

    @property
    def rows(self) -> int:
        return int(self.sketch[:SKETCH].sum())

    @property
    def counts(self) -> I64:
        counts: I64 = self.sketch[_slots(self.values)].min(axis=0).astype(np.int64)
        return counts


def _slots(values: F64) -> I64:
    hashes = pd.util.hash_array(values).view(np.int64)
    return np.stack([hashes & (SKETCH - 1), ((hashes >> 32) & (SKETCH - 1)) + SKETCH])
