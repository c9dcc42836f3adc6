"""What a stored table consists of."""

from typing import Annotated, Literal

from pydantic import Field

from orchestrator.records.base import Digest, Record, digest_of

Kind = Literal["number", "boolean", "time", "category"]
Role = Literal[
    "feature", "label", "weight", "base_margin", "exposure", "group", "id", "keep", "partition"
]
ClassValue = bool | int | float | str

TEXT_ROLES = ("group", "id", "keep", "partition")
"""Columns in these roles are stored as text, so that they never pass through a float."""


class Column(Record):
    name: str
    role: Role
    kind: Kind

    @property
    def is_text(self) -> bool:
        """Whether it is stored as text. The other columns are float32."""
        return self.kind == "category" or self.role in TEXT_ROLES


class Schema(Record):
    """The stored columns, features first. A column with two roles is listed twice."""

    columns: list[Column]

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.role == "feature"]

    @property
    def label(self) -> Column:
        return self.columns[self.positions("label")[0]]

    def positions(self, role: Role) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.role == role]

    def position(self, role: Role) -> int | None:
        return next(iter(self.positions(role)), None)

    def text_position(self, name: str) -> int:
        """Where the column `name` is stored as text."""
        return next(at for at, c in enumerate(self.columns) if c.name == name and c.is_text)

    def only(self, *roles: Role) -> "Schema":
        return Schema(columns=[column for column in self.columns if column.role in roles])

    def for_scoring(self) -> "Schema":
        """The columns that a validation or holdout table needs."""
        return self.only("feature", "label", "weight", "base_margin", "exposure", "group")


class ChunkRef(Record):
    id: Digest
    rows: Annotated[int, Field(ge=1)]


class Dataset(Record):
    """A table in canonical order: its schema, and its chunks one after the other."""

    id: Digest
    layout: Schema = Field(alias="schema")
    chunks: Annotated[list[ChunkRef], Field(min_length=1)]

    @classmethod
    def of(cls, schema: Schema, chunks: list[ChunkRef]) -> "Dataset":
        content = {"schema": schema.plain(), "chunks": [chunk.id for chunk in chunks]}
        return cls(id=digest_of(content), layout=schema, chunks=chunks)

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def matches_its_id(self) -> bool:
        return self == Dataset.of(self.layout, self.chunks)


class Bins(Record):
    """How one training set's features are discretised, in feature order."""

    edges: list[list[float]]
    """Ascending float32 values from the true minimum to the true maximum; empty for categories."""
    categories: list[list[str]]
    """Sorted by code point; empty for numbers."""

    @property
    def id(self) -> str:
        return digest_of(self.plain())
