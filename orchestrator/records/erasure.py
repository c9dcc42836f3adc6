"""The record of an erasure. It holds nothing that was computed from the id alone."""

from typing import Literal

from orchestrator.records.base import Digest, Record
from orchestrator.records.manifest import Sealed

FILE = "erasure.json"


class Replaced(Record):
    dataset: Digest
    rows: int
    """How many of its rows were erased."""
    successor: Digest | None = None
    """The dataset with its other rows, if it had any."""


class Erased(Record):
    user: str
    started: str
    tags: dict[str, str]
    datasets: list[Replaced]
    runs: list[Digest]
    """The runs that had such rows, or continue one that had."""
    redacted: int
    """The number of manifests, origins and claims that named the id."""
    not_reached: list[str]


class ErasureRecord(Sealed):
    format: Literal[1]
    kind: Literal["erasure"]
    digest: Digest
    """SHA-256 of the canonical JSON of the other fields."""
    result: Erased

    @classmethod
    def seal(cls, result: Erased) -> "ErasureRecord":
        return cls.of_kind("erasure", result=result)
