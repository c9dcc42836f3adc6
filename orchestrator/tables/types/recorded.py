"""The types of a training table's columns, and what later tables are told of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.records.base import digest_of
from orchestrator.records.column_types import ColumnType, Types, plain_types
from orchestrator.records.schema import Column, Schema
from orchestrator.tables.surveying.columns import Columns
from orchestrator.tables.surveying.spelling import TEXT
from orchestrator.tables.values.codes import Vocabulary, family_of

_UNITS = {"date": "time", "time": "time", "zoned time": "UTC", "duration": "days"}


@dataclass(frozen=True)
class Known:
    """What is known of the training table, when a later one is read."""

    types: Types | None = None
    """A manifest of an earlier release has none, and neither has a model from elsewhere."""
    categories: Mapping[str, Vocabulary] = field(default_factory=dict)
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
        return cls(types, {c.name: Vocabulary(words) for c, words in features if c.is_text}, replay)

    def type(self, name: str) -> ColumnType | None:
        return self.types.get(name) if self.types else None

    def with_categories(self, name: str, words: Sequence[str]) -> "Known":
        return replace(self, categories={**self.categories, name: Vocabulary(words)})

    @property
    def key(self) -> str:
        """A digest of all this, for the key of a cache."""
        words = {name: list(each.words) for name, each in self.categories.items()}
        return digest_of([plain_types(self.types), words])

    @property
    def as_released(self) -> bool:
        """Whether the rows must be read as a release did that recorded no types."""
        return self.replay and self.types is None


def types_of(
    stored: Sequence[Column],
    compared: Sequence[str],
    vectors: Sequence[str],
    columns: Columns,
    known: Known,
    training: bool,
) -> Types:
    """Return the types of a table's columns. `compared` are those of a filter or an ordered split.

    Where the training table's type is not known, a column is read as earlier releases read it.
    """
    codes = {column.name for column in stored if column.kind == "category"}
    names = [column.name for column in stored if column.name in codes or columns.has(column.name)]
    recorded, decides = known.types or {}, training and not known.replay
    types: Types = {}
    shared: dict[object, ColumnType] = {}  # a wide table's encoder is sent to every task
    for name in dict.fromkeys([*names, *compared, *vectors]):
        if name in recorded or decides:
            as_written = name in codes and name not in compared and name not in recorded
            if as_written and _is_written_code(name, columns):
                type = TEXT
            else:
                type = _type_of(name, columns, known.type(name), name in codes)
            types[name] = type if type.names else shared.setdefault(type, type)
    return types


def _type_of(
    name: str, columns: Columns, theirs: ColumnType | None, is_category: bool
) -> ColumnType:
    """Return what a column is to hold, with the spelling that this table has for it."""
    own = columns.type(name, theirs)
    if theirs:
        if own.holds == "text":  # no spelling fits all cells, and the odd one is yet to be named
            return theirs
        return theirs.model_copy(update={"date_format": own.date_format, "decimal": own.decimal})
    if own.holds == "zoned time" and not columns.is_utc(name):
        return own.model_copy(update={"local": True})
    if own.holds == "vector":
        return own.model_copy(update={"names": _position_names(name, columns)})
    if is_category and own.holds == "number":
        types = stored_types(name, columns)
        fractions = any(pa.types.is_floating(t) or getattr(t, "scale", 0) > 0 for t in types)
        whole = columns.is_whole(name) and not fractions
        return own.model_copy(update={"holds": "integer code" if whole else "decimal code"})
    return own


def stored_types(name: str, columns: Columns) -> list[pa.DataType]:
    """Return the Arrow types of a column's values, in the parts that are not delimited text."""
    return [getattr(type, "value_type", type) for type in columns.seen(name).types]


def _is_written_code(name: str, columns: Columns) -> bool:
    """Tell whether a category is text though it may look like numbers: typed so, or with zeros."""
    families = set(map(family_of, stored_types(name, columns)))
    if not columns.seen(name).text:
        return families == {"text"}
    return families <= {"text"} and "padded" in columns.tally(name).traits


def _position_names(name: str, columns: Columns) -> list[str] | None:
    return next((found.names for found in columns.seen(name).spark_names), None)


def position_order(name: str, columns: Columns, known: Known) -> list[int] | None:
    """Return where each position of the training data's vector is in this one, if any has moved."""
    type = known.type(name)
    ours = _position_names(name, columns) if type and type.names else None
    if not (type and type.names and ours) or ours == type.names:
        return None
    if sorted(ours) == sorted(type.names) and len(set(ours)) == len(ours):
        places = {position: at for at, position in enumerate(ours)}
        return [places[position] for position in type.names]
    if known.replay:
        return None
    pairs = zip_longest(ours, type.names, fillvalue="")
    at, (here, there) = next((at, pair) for at, pair in enumerate(pairs) if pair[0] != pair[1])
    (where,) = columns.seen(name).spark_names.values()
    raise InputError(
        f"{where}, column {quoted(name)}: Spark names position {at} {quoted(here)}, but it was "
        f"{quoted(there)} in training. Assemble the vectors with the training data's pipeline."
    )


def difference(ours: Types | None, theirs: Types | None, schema: Schema) -> str | None:
    """Describe a column whose stored values mean something else in two tables, if there is one."""
    scored = schema.only("feature", "label", "weight", "base_margin", "exposure")
    vectors = [name for name, type in (ours or {}).items() if type.names]
    for name in [*(column.name for column in (*scored.columns, *scored.beside)), *vectors]:
        one, other = (ours or {}).get(name), (theirs or {}).get(name)
        if one and other and _UNITS.get(one.holds) != _UNITS.get(other.holds):
            return f"column {quoted(name)} has the type {one.holds}, and not {other.holds}"
        if one and other and one.names and other.names and one.names != other.names:
            return f"the positions of {quoted(name)} do not have the same names"
    return None
