"""The records of where a run's rows came from, and of what was noticed about them."""

import math
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.records.base import Digest, Record
from orchestrator.records.column_types import Types
from orchestrator.records.findings import Finding
from orchestrator.records.workflow import Count, Filter, Scalar, Source

_CRITICAL_G = 10.83
"""Chance passes this once in 1,000 times, and in only half of those with too many matches."""
_LEAST_OLD_SAMPLE = 2**13
"""Older records lack `sampled`. They took at least so many of a larger table's training rows."""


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
    sampled: Count | None = None
    """How many training rows `repeated` rests on."""
    copies: int | None = None
    """Those of `rows` whose values are too rare to meet by chance, however many others repeat."""
    without_id: int | None = None
    """By id, the rows whose id is missing, and which were therefore not compared."""
    unchecked: list[Digest] | None = None
    """The earlier runs whose rows could not be read, and so were not compared."""
    in_validation: "Overlap | None" = None
    """For a holdout, the same counts with the validation rows in place of the training rows."""

    @property
    def is_leak(self) -> bool:
        return self.exceeds_chance or bool(self.copies)

    @property
    def exceeds_chance(self) -> bool:
        """Whether the set's rows match clearly more often than training rows match each other."""
        if self.by == "id":
            return self.rows > 0
        share, chance = min(self.rows / self.of, 1), self.repeated or 0
        # A set that has merely drifted towards the common rows matches somewhat more often too,
        # and in the coarsest tables always.
        if chance > 0.99 or share <= chance + min(chance / 2, 0.1, (1 - chance) * 5 / 6):
            return False
        # A G-test of the two shares. Training rows repeat in pairs, and in larger sets where most
        # do, so they are worth fewer independent draws.
        together = 2 * (1 - math.log(1 - chance))
        draws = (self.sampled or min(self.of, _LEAST_OLD_SAMPLE)) / together
        pooled = (share * self.of + chance * draws) / (self.of + draws)
        g = 2 * (self.of * _divergence(share, pooled) + draws * _divergence(chance, pooled))
        return g > _CRITICAL_G


def _divergence(share: float, expected: float) -> float:
    outcomes = (share, expected), (1 - share, 1 - expected)
    return sum(p * math.log(p / q) for p, q in outcomes if p > 0 and q > 0)
