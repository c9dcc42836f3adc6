"""A cross-validation's manifest. It follows from those of its folds, which it names by digest."""

import statistics
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from orchestrator.records.base import Digest, Metrics, Record, digest_of
from orchestrator.records.manifest import Manifest, Result, RunRef, Sealed
from orchestrator.records.parts import Part, mean
from orchestrator.records.workflow import MAX_FOLDS

CV_FILE = "cv.json"


def cv_id(runs: list[str]) -> str:
    """Return the id by which the manifests of these folds know their cross-validation."""
    return digest_of(runs)


class CvResult(Record):
    """What a cross-validation found. It is the same on any cluster."""

    folds: Annotated[list[RunRef], Field(min_length=2, max_length=MAX_FOLDS)]
    metrics: Metrics
    """The mean of each metric over the folds."""
    std: Metrics
    """Their sample standard deviations."""

    @classmethod
    def of(cls, folds: Sequence[Result]) -> "CvResult":
        def across(statistic: Callable[[list[float | None]], float | None]) -> Metrics:
            return {
                name: {m: statistic([f.metrics.get(name, {}).get(m) for f in folds]) for m in known}
                for name, known in folds[0].metrics.items()
            }

        runs = list(map(RunRef.of, folds))
        return cls(folds=runs, metrics=across(mean), std=across(_deviation))

    @property
    def runs(self) -> dict[Part, str | None]:
        """The id of each run, in the order of the provenance's `manifests`."""
        return {Part(fold=at): fold.run for at, fold in enumerate(self.folds)}

    @property
    def chosen(self) -> list[Part]:
        """The runs whose settings a refit takes."""
        return list(self.runs)

    @property
    def lead(self) -> Part:
        """The run that tells of the tables and the recipe, which all folds share."""
        return self.chosen[-1]


def _deviation(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return statistics.stdev(defined) if defined == values else None


class CvProvenance(Record):
    store: str
    manifests: list[Digest]
    """The digest of each fold's manifest, which tells who trained it, when and where."""


class CvManifest(Sealed):
    """The lineage of one cross-validation."""

    file_name: ClassVar[str] = CV_FILE
    noun: ClassVar[str] = "cross-validation"

    format: Literal[1]
    kind: Literal["cv"]
    digest: Digest
    """SHA-256 of the canonical JSON of the other fields."""
    result: CvResult
    provenance: CvProvenance

    @property
    def id(self) -> str:
        return cv_id([fold.run for fold in self.result.folds])

    @classmethod
    def of(cls, folds: Sequence[Manifest]) -> "CvManifest":
        digests = [fold.digest for fold in folds]
        provenance = CvProvenance(store=folds[-1].provenance.store, manifests=digests)
        result = CvResult.of([fold.result for fold in folds])
        return cls.of_kind("cv", result=result, provenance=provenance)
