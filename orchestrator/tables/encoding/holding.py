"""Holding a table's columns to their logical types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from orchestrator.records.column_types import ColumnType, Types
from orchestrator.records.schema import Schema
from orchestrator.tables.columns import Columns


@dataclass(frozen=True)
class Known:
    """What is known of the training table, when a later one is read."""

    types: Types | None = None
    """A manifest of an earlier release has none, and neither has a model from elsewhere."""
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    replay: bool = False
    """Whether the rows are those of a recorded run, which no rule of types refuses."""

    @classmethod
    def of(
        cls,
        types: Types | None,
        schema: Schema,
        categories: Sequence[Sequence[str]],
        *,
        replay: bool = False,
    ) -> "Known":
        """`categories` are those of each of the schema's features, as a model lists them."""
        features = zip(schema.dense_features, categories, strict=False)
        return cls(types, {c.name: words for c, words in features if c.is_text}, replay)

    @property
    def as_released(self) -> bool:
        """Whether the rows must be read as a release did that recorded no types."""
        return self.replay and self.types is None


def type_of(name: str, columns: Columns, known: Known | None, is_category: bool) -> ColumnType:
    """Return what a column is to hold, with the spelling that this table has for it."""
    theirs = (known.types or {}).get(name) if known else None
    own = columns.type(name, theirs)
    if known and known.as_released:
        return ColumnType(holds=own.holds)
    if theirs:
        same = (own.holds, own.names) == (theirs.holds, theirs.names)
        return (
            own if same else own.model_copy(update={"holds": theirs.holds, "names": theirs.names})
        )
    if is_category and own.holds == "number":
        stored = columns.natural_type(name) if columns.has(name) else pa.int64()
        whole = columns.is_whole(name) and not pa.types.is_floating(stored)
        whole = whole and getattr(stored, "scale", 0) <= 0
        return own.model_copy(update={"holds": "integer code" if whole else "decimal code"})
    return own
