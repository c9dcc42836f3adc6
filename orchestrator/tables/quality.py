"""Warnings about columns that train without an error, but probably not as was meant.

Each part of a table is observed where it is encoded. Observations are small, and add up to the
same in any order.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import InputError, quoted
from orchestrator.exact import hashing
from orchestrator.exact.arrays import I64, U64, Array, flat
from orchestrator.records.schema import Column
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.readers.parts import Batch
from orchestrator.tables.values import cells
from orchestrator.tables.values.categories import utf8_buffers

_SKETCH = 2**13
"""Distinct values are counted exactly up to this many, and beyond it to about one percent."""
_ID_LIKE, _FEWEST_ROWS = 0.95, 50
_EXACT = 2**24
"""A 32-bit float holds every whole number up to this one."""
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?")


@dataclass
class _Observed:
    column: Column
    rows: int = 0
    present: int = 0
    whole: bool = True
    """Whether all values are text or whole numbers."""
    hashes: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    """The smallest hashes of the distinct values. Of fractions, only the extremes are hashed."""
    large: Array = field(default_factory=lambda: np.empty(0))
    """The smallest of the distinct whole numbers that may be rounded, as they were given."""
    merged: set[int] = field(default_factory=set)
    """Some whole numbers that are rounded to the same float as another."""

    def add(self, other: "_Observed") -> None:
        self.rows, self.present = self.rows + other.rows, self.present + other.present
        self.whole &= other.whole
        self.hashes = np.union1d(self.hashes, other.hashes)[:_SKETCH]
        if other.large.size:
            self.merged |= other.merged
            self.look_for_merged(np.r_[self.large, other.large] if self.large.size else other.large)

    def look_for_merged(self, exact: Array) -> None:
        large = np.unique(exact[np.abs(exact) > _EXACT])
        rounded = large.astype(np.float32)
        self.merged |= set(map(int, large[:-1][rounded[1:] == rounded[:-1]][:1]))
        self.large = large[:_SKETCH]

    def warning(self) -> str | None:
        name, is_feature = quoted(self.column.name), self.column.role == "feature"
        levels = float(len(self.hashes))
        if levels == _SKETCH:  # the closer together the smallest hashes lie, the more there are
            levels *= 2.0**64 / float(self.hashes[-1])
        namelike = is_feature and self.column.kind in ("category", "number") and self.whole
        is_id = namelike and self.present >= _FEWEST_ROWS and levels >= _ID_LIKE * self.present
        if is_id and self.column.is_text:
            return _id_warning(self.column)
        if is_feature and _SAVED_INDEX.fullmatch(self.column.name):
            return (
                f"Column {name} looks like a row number that pandas saved. If the rows were "
                "sorted, it gives the label away. List it under data.drop."
            )
        if self.merged and self.whole:
            return (
                f"Column {name} has whole numbers, such as {min(self.merged)}, that a 32-bit float "
                "cannot tell from others. List it under data.id or data.categorical, or subtract "
                'an offset. Dates such as 20240103 in a text file take data.date_format: "%Y%m%d".'
            )
        remedy = "List it under data.drop" if is_feature else "Check data.label and data.filter"
        if levels == 0:
            return f"Column {name} is always missing. {remedy}."
        if levels == 1 and self.present == self.rows > 1:
            return f"Column {name} is constant. {remedy}."
        return _id_warning(self.column) if is_id else None


def _id_warning(column: Column) -> str:
    return (
        f"Column {quoted(column.name, len(column.name))} looks like an id: nearly every row has a "
        "value of its own. List it under data.id or data.drop."
    )


def refuse_text_ids(features: Iterable[Column], warnings: Collection[str]) -> None:
    """Refuse those of the features that are text, and that the warnings about a table call ids."""
    names = [quoted(c.name) for c in features if c.is_text and _id_warning(c) in warnings]
    if names:
        others = f" The same holds for {', '.join(names[1:])}." if names[1:] else ""
        raise InputError(
            f"Column {names[0]} is text, and nearly every row has a value of its own. Trees can "
            "only memorise such a feature, and the model's file would list all its values. List it "
            "under data.id or data.drop. To train on it all the same, name it in data.categorical "
            f"or data.features.{others}"
        )


def _observed(column: Column, values: pa.Array) -> _Observed:
    found = _Observed(column, len(values))
    if column.is_text:
        found.present = len(values) - values.null_count
        content, offsets = utf8_buffers(pc.unique(values).drop_null())
        words = hashing.text_words(flat(content, np.uint8), offsets)
    else:
        numbers = values.to_numpy()
        absent = np.isnan(numbers)
        numbers = numbers[~absent] if absent.any() else numbers
        found.present = len(numbers)
        found.whole = all((np.floor(some) == some).all() for some in (numbers[:100], numbers))
        distinct = pc.unique(numbers) if found.whole else [numbers.min(), numbers.max()]
        words = hashing.number_words(np.asarray(distinct, np.float32))
    found.hashes = np.unique(hashing.draw(words, hashing.BINS))[:_SKETCH]
    return found


@dataclass
class Quality:
    """What has been observed of the features and the labels, by their positions in the schema."""

    columns: dict[int, _Observed] = field(default_factory=dict)

    def observe(self, encoder: Encoder, batch: Batch, encoded: pa.Table, rows: I64) -> None:
        """Take in the `encoded` rows, whose numbers in the batch's file are `rows`."""
        table = cache(lambda: encoder.spread(batch))
        for at, column in enumerate(encoder.columns):
            if column.role not in ("feature", "label") or not len(rows):
                continue
            values = encoded[at].combine_chunks()
            found = _observed(column, values)
            is_whole = column.kind == "number" and found.whole and not column.is_text
            if is_whole and (np.abs(values.to_numpy()) >= _EXACT).any():
                given = cells.clean(table()[column.name], encoder.source)
                exact = cells.parse(given.take(rows - batch.first_row), "number", encoder.source)
                numbers = exact.drop_null().to_numpy(zero_copy_only=False)
                found.look_for_merged(numbers[np.isfinite(numbers)])
            self.columns.setdefault(at, _Observed(column)).add(found)

    def add(self, other: "Quality") -> None:
        for at, found in other.columns.items():
            self.columns.setdefault(at, _Observed(found.column)).add(found)

    def warnings(self) -> list[str]:
        return list(filter(None, (found.warning() for found in self.columns.values())))
