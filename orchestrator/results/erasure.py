"""The results of `find` and `erase`."""

from dataclasses import dataclass, field

from orchestrator.results.view import HasNotebookView


@dataclass(frozen=True)
class HoldingDataset:
    dataset: str
    rows: int
    columns: list[str]
    """The columns that have the id. With none, the rows were found as copies of others."""


@dataclass(frozen=True)
class HoldingRun:
    run: str
    sets: dict[str, int]
    """The number of rows in each set, by the names that `rows` gives them."""


@dataclass(frozen=True)
class Holdings(HasNotebookView):
    """Where a store holds an id.

    Attributes
    ----------
    datasets
        Each has a `dataset` id, the number of such `rows`, and the `columns` that have the id.
    runs
        Each has a `run` id and its number of such rows in `sets`.
    records
        The store's records in which a filter, a query, a path, a tag or a warning has the id.
    not_reached
        What cannot be searched or erased, in sentences.
    similar
        Values that differ from the id only in their leading zeros or their case, and are not taken.
    """

    datasets: list[HoldingDataset]
    runs: list[HoldingRun]
    records: list[str]
    not_reached: list[str]
    similar: list[str]

    @property
    def rows(self) -> int:
        """The number of stored rows. One that is in several datasets counts for each."""
        return sum(dataset.rows for dataset in self.datasets)


@dataclass(frozen=True)
class Erasure(Holdings):
    """What `erase` has removed or would remove, with the attributes that `find` gives.

    Attributes
    ----------
    record
        The folder of the erasure's record, for `sign` and `verify`. None if nothing was done.
    finished
        The same for each interrupted erasure that this one has finished.
    """

    record: str | None = None
    finished: list[str] = field(default_factory=list)
