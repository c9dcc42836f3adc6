"""The records of where a run's rows came from, and of what was noticed about them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.errors import quoted
from orchestrator.records.base import Digest, Record
from orchestrator.records.column_types import Types
from orchestrator.records.findings import Finding
from orchestrator.records.workflow import Count, Filter, Scalar, Source


class SourceFile(Record):
    set: str
    location: str
    """A path, a URL without its secrets, or the kind of an in-memory table."""
    sha256: Digest | None = None
    rows: int
    """The number of rows before the filter."""
    kind: Literal["delta", "iceberg", "sql"] | None = None
    """What `location` is, if it is a table or a database."""
    version: int | None = None
    """The Delta version, or the id of the Iceberg snapshot, that was read."""
    schema_id: int | None = None
    """The Iceberg schema that it was read with. A schema can change without a new snapshot."""
    query: str | None = None

    @property
    def description(self) -> str:
        """The location, with the version or the query that was read there."""
        detail = {
            "delta": f", Delta version {self.version}",
            "iceberg": f", Iceberg snapshot {self.version}, schema {self.schema_id}",
            "sql": f", query: {self.query}",
        }
        return self.location + detail.get(self.kind or "", "")


class Upstream(Record):
    """A file that the user named as one that the data was made from or by."""

    location: str
    sha256: Digest


class Origin(Record):
    """How a dataset came into the store."""

    sources: list[SourceFile]
    filter: Filter | None = None
    upstream: list[Upstream] | None = None
    warnings: list[str] | None = None
    findings: list[Finding] | None = None
    """What a run with finer bins would refuse."""
    types: Types | None = None
    missing: list[Scalar] | None = None
    missing_in: Literal["all", "features"] | None = None

    @property
    def source(self) -> Source:
        """The options that chose the rows and their missing values."""
        return Source(filter=self.filter, missing=self.missing, missing_in=self.missing_in)


class Refit(Record):
    """Where a refit's parameters and its number of rounds came from."""

    kind: Literal["run", "search", "cv"]
    id: Digest
    """The id of that run, search or cross-validation."""
    trial: int | None = None
    """The number of a search's winning trial."""
    runs: list[Digest]
    """The run, or the folds, whose best round was taken."""
    erased: Count | None = None
    """How many of their table's rows have been erased since, and are left out."""

    @property
    def description(self) -> str:
        kind = "cross-validation" if self.kind == "cv" else self.kind
        trial = "" if self.trial is None else f"trial {self.trial} of "
        erased = f", less {self.erased:,} erased row(s)" if self.erased else ""
        source = f"{trial}{kind} {self.id[:12]}"
        return f"on all rows{erased}, with the parameters and rounds of {source}"


class Overlap(Record):
    """How many rows of a validation or holdout set were also trained on."""

    rows: int
    """The rows that are training rows of this run, or of a run that it continues."""
    of: Count
    """All rows of the set."""
    by: Literal["id", "content"]
    """What was compared: the id columns, or else the features and the label."""
    parent_rows: int | None = None
    """Those of `rows` that only an earlier run trained on."""
    group_rows: int | None = None
    """The rows whose group also has training rows."""
    repeated: Annotated[float, Field(ge=0, le=1)] | None = None
    """By content, the share of rows that would match by chance, going by the training rows."""
    without_id: int | None = None
    """By id, the rows whose id is missing, and which were therefore not compared."""
    unchecked: list[Digest] | None = None
    """The earlier runs whose rows could not be read, and so were not compared."""

    def findings(self, name: str) -> Iterator[str]:
        """Yield a sentence or two for each thing that a reader of the set's metrics should know."""
        where = "Validation" if name == "validation" else f"Holdout {quoted(name)}"
        if self.rows:
            same = "the id" if self.by == "id" else "the features and the label"
            earlier = (
                self.parent_rows and f" ({self.parent_rows:,} only in a run that this continues)"
            )
            found = f"{self._share(self.rows)} have {same} of a training row{earlier or ''}"
            yield f"{where}: {found}. {self._meaning()}"
        if self.group_rows:
            yield (
                f"{where}: {self._share(self.group_rows)} are in a group that also has training "
                "rows. Its metrics do not show how the model does on new groups."
            )
        if self.without_id:
            yield f"{where}: {self._share(self.without_id)} have no id, and were not compared."
        for run in self.unchecked or ():
            yield f"{where} was not compared with the rows of run {run[:12]}, which cannot be read."

    def _share(self, rows: int) -> str:
        return f"{rows:,} of {self.of:,} rows ({rows / self.of:.1%})"

    @property
    def is_leak(self) -> bool:
        """Whether more rows match than chance would explain."""
        chance = self.repeated or 0
        return self.rows > chance * self.of + 3 * math.sqrt(chance * (1 - chance) * self.of)

    def _meaning(self) -> str:
        chance = self.repeated or 0
        if self.is_leak:
            beyond = "" if self.by == "id" else f" Chance would explain {chance:.1%}."
            return f"That is a leak, which flatters its metrics.{beyond} Remove them from one set."
        return (
            f"Repeats among the training rows suggest {chance:.1%}, so this may be chance, as in "
            "data with few distinct values. Set data.id to tell true copies from lookalikes."
        )


def cautions(warnings: Sequence[str] | None, overlap: Mapping[str, Overlap] | None) -> list[str]:
    """Return all that was noticed about a run's rows, in words."""
    sets = (overlap or {}).items()
    return [*(warnings or ()), *(text for name, found in sets for text in found.findings(name))]
