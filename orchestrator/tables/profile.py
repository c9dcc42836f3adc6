"""A source's profile: each column's role, type and spread, and what looks wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import quoted
from orchestrator.records.schema import Column
from orchestrator.records.workflow import Data, Split
from orchestrator.results.data import ColumnProfile, Profile
from orchestrator.tables import sparse
from orchestrator.tables.encoding import cells
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.encoding.roles import build_schema
from orchestrator.tables.local import LocalSource
from orchestrator.tables.survey import refuse_empty

MAX_LEVELS = 100_000
_ID_LIKE, _FEWEST_ROWS = 0.95, 50


class _ColumnStatistics:
    def __init__(self, column: Column) -> None:
        self.column, self.missing, self.counted, self.whole = column, 0, 0, True
        self.distinct = pa.array([], pa.large_string() if column.is_text else pa.float32())
        self.merged: int | None = None

    def add(self, encoded: pa.Array) -> None:
        present = encoded.filter(pc.invert(pc.is_null(encoded, nan_is_null=True)))
        self.missing += len(encoded) - len(present)
        if len(self.distinct) <= MAX_LEVELS:
            self.counted += len(present)
            self.distinct = pc.unique(pa.concat_arrays([self.distinct, present]))
            if not self.column.is_text:
                self.whole &= not pc.equal(pc.floor(present), present).false_count

    def look_for_merged(self, parsed: pa.Array) -> None:
        exact = parsed.drop_null().to_numpy(zero_copy_only=False)
        if self.merged is None and self.whole and exact.dtype.kind in "iuf":
            large = np.unique(exact[np.isfinite(exact) & (np.abs(exact) > 2**24)])
            rounded = large.astype(np.float32)
            if (same := np.flatnonzero(rounded[1:] == rounded[:-1])).size:
                self.merged = int(large[same[0]])

    def summary(self, rows: int) -> ColumnProfile:
        column, missing = self.column, self.missing / max(rows, 1)
        levels = len(self.distinct) if len(self.distinct) <= MAX_LEVELS else None
        return ColumnProfile(column.name, column.role, column.kind, missing, levels)

    def warning(self, rows: int) -> str | None:
        name, levels = quoted(self.column.name), len(self.distinct)
        if self.column.role not in ("feature", "label"):
            return None
        if self.merged is not None:
            return (
                f"Column {name} has whole numbers, such as {self.merged}, that a 32-bit float "
                "cannot tell from others. List it under data.id or data.categorical, or subtract "
                "an offset."
            )
        if levels == 0:
            return f"Column {name} is always missing."
        if levels == 1 and not self.missing and rows > 1:
            return f"Column {name} is constant."
        namelike = self.column.kind in ("category", "number") and self.whole
        unique = self.counted >= _FEWEST_ROWS and levels >= _ID_LIKE * self.counted
        if self.column.role == "feature" and namelike and unique:
            return (
                f"Column {name} looks like an id: nearly every row has a value of its own. "
                "List it under data.id or data.drop."
            )
        return None


def profile(data: Data, split: Split | None, frame: Any, notify: Callable[[str], None]) -> Profile:
    """Read the source through the training encoder, so that it fails as training would."""
    source = LocalSource(data, frame, notify)
    refuse_empty(source.surveys[0].part.name, source.surveys)
    source.columns.refuse_one_column()
    schema = build_schema(data, split, source.columns, notify)
    ordered_by = split.column if split else None
    encoder = Encoder.of(schema, data, source.columns, training=True, ordered_by=ordered_by)
    counters, rows, entries = [_ColumnStatistics(column) for column in schema.columns], 0, 0
    for batch in source.batches(encoder.names):
        encoded, numbers = encoder.encode(batch)
        rows += encoded.num_rows
        entries += sparse.count_entries(encoded[sparse.COLUMN]) if schema.sparse else 0
        for counter, values in zip(counters, encoded.columns, strict=False):
            counter.add(values.combine_chunks())
            if counter.column.kind == "number" and not counter.column.is_text:
                given = cells.clean(batch.table[counter.column.name], data)
                kept = given.take(numbers - batch.first_row)
                counter.look_for_merged(cells.parse(kept, "number", data))
    columns = [counter.summary(rows) for counter in counters]
    if schema.sparse:
        name = f"{schema.features[0].name} to {schema.features[-1].name}"
        missing = 1 - entries / max(rows * schema.sparse, 1)
        columns.insert(0, ColumnProfile(name, "feature", "sparse", missing))
    used = {column.name for column in schema.columns}
    columns += [ColumnProfile(name, "unused") for name in source.columns.names if name not in used]
    warnings = [text for counter in counters if (text := counter.warning(rows))] if rows else []
    files = len(source.surveys) if frame is None else 0
    return Profile(rows, source.rows, files, columns, warnings)
