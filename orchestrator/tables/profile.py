"""A source's profile: each column's role, type and spread, and what looks wrong."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.records.column_types import ColumnType
from orchestrator.records.schema import Column, sparse_name
from orchestrator.records.workflow import Data, Split
from orchestrator.results.data import ColumnProfile, Profile
from orchestrator.tables.encoding.encoder import Encoder
from orchestrator.tables.encoding.roles import build_schema, is_apart
from orchestrator.tables.local import LocalSource
from orchestrator.tables.quality.findings import Quality, max_bin_of
from orchestrator.tables.surveying.survey import refuse_empty
from orchestrator.tables.values import sparse

MAX_LEVELS = 100_000


class _ColumnStatistics:
    def __init__(self, column: Column) -> None:
        self.column, self.missing = column, 0
        self.distinct = pa.array([], pa.large_string() if column.is_text else pa.float32())

    def add(self, encoded: pa.Array) -> None:
        encoded = encoded.cast(self.distinct.type)
        present = encoded.filter(pc.invert(pc.is_null(encoded, nan_is_null=True)))
        self.missing += len(encoded) - len(present)
        if len(self.distinct) <= MAX_LEVELS:
            self.distinct = pc.unique(pa.concat_arrays([self.distinct, present]))

    def summary(self, rows: int, type: ColumnType | None) -> ColumnProfile:
        column, missing = self.column, self.missing / max(rows, 1)
        levels = len(self.distinct) if len(self.distinct) <= MAX_LEVELS else None
        holds = type.holds if type else None
        return ColumnProfile(column.name, column.role, column.kind, missing, levels, holds)


def profile(
    data: Data,
    split: Split | None,
    frame: Any,
    notify: Callable[[str], None],
    params: Mapping[str, Any],
) -> Profile:
    """Read the source through the training encoder, so that it fails as training would."""
    source = LocalSource(data, frame)
    refuse_empty(source.surveys[0].part.name, source.surveys)
    source.columns.refuse_one_column()
    objective, apart = params.get("objective"), is_apart(frame, data)
    schema = build_schema(data, split, source.columns, notify, objective, apart=apart)
    ordered_by = split.column if split else None
    encoder = Encoder.of(schema, data, source.columns, training=True, ordered_by=ordered_by)
    counters, rows, entries = [_ColumnStatistics(column) for column in encoder.columns], 0, 0
    quality = Quality()
    for batch in source.batches(encoder.names):
        exact: dict[int, pa.Array] = {}
        encoded, _ = encoder.encode(batch, exact)
        rows += encoded.num_rows
        entries += sparse.count_entries(encoded[sparse.COLUMN]) if schema.sparse else 0
        for counter, values in zip(counters, encoded.columns, strict=False):
            counter.add(values.combine_chunks())
        quality.observe(encoder, encoded, exact)
    columns = [each.summary(rows, encoder.types.get(each.column.name)) for each in counters]
    if schema.sparse:
        name = f"{sparse_name(0)} to {sparse_name(schema.vector_size - 1)}"
        name = f"{schema.vector.name} ({name})" if schema.vector else name
        entries -= sum(rows - counter.missing for counter in counters[len(schema.columns) :])
        missing = 1 - entries / max(rows * schema.vector_size, 1)
        columns.insert(0, ColumnProfile(name, "feature", "sparse", missing))
    used = {column.name for column in encoder.columns} | set(encoder.listed)
    used |= {schema.vector.name} if schema.vector else set()
    names = [*source.columns.names, *source.columns.later_names]
    columns += [ColumnProfile(name, "unused") for name in names if name not in used]
    files = len(source.surveys) if frame is None and not data.query else 0
    warnings, _ = quality.report(max_bin_of(params))
    return Profile(rows, source.rows, files, columns, warnings)
