"""The records of a stored table: its columns, its chunks and its bins."""

from array import array
from base64 import b64decode, b64encode
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from orchestrator.records.base import Digest, Record, digest_of

Kind = Literal["number", "boolean", "time", "category"]
Role = Literal[
    "feature",
    "label",
    "weight",
    "base_margin",
    "exposure",
    "group",
    "id",
    "keep",
    "partition",
    "segment",
    "order",
]
"""A segment is a scored table's column to give metrics by. An order holds the values of a split's
column whose text does not sort as they do. Neither has a part in a row's key."""
ClassValue = bool | int | float | str

TEXT_ROLES = ("group", "id", "keep", "partition", "segment", "order")
"""Columns in these roles are stored as text, so that they never pass through a float."""

MAX_COLUMNS = 50_000
MAX_SPARSE_FEATURES = 2**21


class Column(Record):
    name: str
    role: Role
    kind: Kind

    @property
    def is_text(self) -> bool:
        """Whether it is stored as text. The other columns are float32."""
        return self.kind == "category" or self.role in TEXT_ROLES

    def __reduce__(self) -> tuple[Any, ...]:
        """Each task has the schema. Building a wide one anew for each would outlast the task."""
        return _shared_column, (self.name, self.role, self.kind)


@lru_cache(MAX_COLUMNS)
def _shared_column(name: str, role: Role, kind: Kind) -> Column:
    return Column(name=name, role=role, kind=kind)


def sparse_name(index: int) -> str:
    return f"f{index}"


@lru_cache(2)
def _sparse_features(width: int) -> list[Column]:
    return [Column(name=sparse_name(at), role="feature", kind="number") for at in range(width)]


class WideVector(Record):
    """The column of Spark vectors that sparse features come from. Its zeros are missing values."""

    name: str
    beside: list[Column]
    """The other features, which are numbers. They follow the vector's own in the sparse matrix."""


class Schema(Record):
    """The stored columns, features first. A column with two roles is listed twice."""

    columns: list[Column]
    sparse: Annotated[int, Field(ge=1, le=MAX_SPARSE_FEATURES)] | None = None
    """For sparse data, the number of features. They are then not among the columns."""
    vector: WideVector | None = None
    lengths: dict[str, Annotated[int, Field(ge=1, le=MAX_COLUMNS)]] | None = None
    """The length of each list column whose last position is not among the features."""
    several_labels: Literal[True] | None = None
    """Whether each label column is a target of its own. Otherwise two are a survival's bounds."""

    @property
    def features(self) -> list[Column]:
        if not self.sparse:
            return self.dense_features
        own = _sparse_features(self.vector_size)
        return own + self.beside if self.beside else own

    @property
    def beside(self) -> list[Column]:
        """The features beside a wide vector."""
        return self.vector.beside if self.vector else []

    @property
    def vector_size(self) -> int:
        """The number of sparse features, without those beside a wide vector."""
        return (self.sparse or 0) - len(self.beside)

    @property
    def scalar_features(self) -> list[Column]:
        """The features that are read one by one."""
        return self.dense_features + self.beside

    @property
    def dense_features(self) -> list[Column]:
        return [column for column in self.columns if column.role == "feature"]

    @property
    def label(self) -> Column:
        return self.columns[self.positions("label")[0]]

    @property
    def targets(self) -> list[Column]:
        """The label columns if the model has an output for each of several, and else none."""
        return [c for c in self.columns if c.role == "label"] if self.several_labels else []

    @property
    def has_bounds(self) -> bool:
        """Whether the labels are the lower and the upper bound of a survival time."""
        return not self.several_labels and len(self.positions("label")) == 2

    def names(self, role: Role) -> list[str]:
        return [column.name for column in self.columns if column.role == role]

    def positions(self, role: Role) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.role == role]

    def position(self, role: Role) -> int | None:
        return next(iter(self.positions(role)), None)

    def text_position(self, name: str) -> int:
        """Return the position at which the column `name` is stored as text, in order if it can."""
        texts = [at for at, c in enumerate(self.columns) if c.name == name and c.is_text]
        return max(texts, key=lambda at: self.columns[at].role == "order")

    def only(self, *roles: Role) -> "Schema":
        columns = [column for column in self.columns if column.role in roles]
        whole = self if "feature" in roles else Schema(columns=[])
        return Schema(
            columns=columns,
            sparse=whole.sparse,
            vector=whole.vector,
            lengths=whole.lengths,
            several_labels=self.several_labels if "label" in roles else None,
        )

    def for_scoring(self) -> "Schema":
        """Return the columns that a validation or holdout table needs."""
        return self.only("feature", "label", "weight", "base_margin", "exposure", "group")


class ChunkRef(Record):
    id: Digest
    rows: Annotated[int, Field(ge=1)]


class Dataset(Record):
    """A table in canonical order: its schema, and its chunks one after the other."""

    id: Digest
    table_schema: Schema = Field(alias="schema")
    chunks: Annotated[list[ChunkRef], Field(min_length=1)]

    @classmethod
    def of(cls, schema: Schema, chunks: list[ChunkRef]) -> "Dataset":
        content = {"schema": schema.plain(), "chunks": [chunk.id for chunk in chunks]}
        return cls(id=digest_of(content), table_schema=schema, chunks=chunks)

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def matches_its_id(self) -> bool:
        return self == Dataset.of(self.table_schema, self.chunks)


def _floats(value: Any) -> "array[float]":
    numbers = np.frombuffer(b64decode(value), "<f4") if isinstance(value, str) else value
    return array("f", np.array(numbers, np.float32).tobytes())


def _base64(floats: "array[float]") -> str:
    return b64encode(np.array(floats, "<f4").tobytes()).decode()


Edges = Annotated[Any, PlainValidator(_floats), PlainSerializer(_base64)]
"""An array of float32, in JSON as base64. As lists of numbers, wide data's would take gigabytes."""


class Bins(Record):
    """How one training set's features are discretised, in feature order."""

    edges: list[Edges]
    """The edges ascend from the true minimum to the true maximum. A category has none."""
    categories: list[list[str]]
    """A feature's categories are sorted by code point. A number has none."""

    @cached_property
    def id(self) -> str:
        return digest_of(self.plain())


def column_named(schema: Schema, name: str) -> Column | None:
    """Find a column. If it is stored twice, its text is taken, which float32 has not rounded."""
    named = [column for column in (*schema.columns, *schema.features) if column.name == name]
    return max(named, key=lambda column: (column.is_text, column.role == "order"), default=None)
