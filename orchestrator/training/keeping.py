"""Making sure that the store still holds what a command has made, before it reports success."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orchestrator.errors import DamagedError, StoreError
from orchestrator.records.manifest import Result
from orchestrator.records.schema import Bins, Dataset
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.parents import ancestors, home_of, stored_run
from orchestrator.store.presence import missing_chunks
from orchestrator.store.store import Store
from orchestrator.training.request import Request

if TYPE_CHECKING:  # a run that is taken from the store does not wait for XGBoost to load
    from orchestrator.engines.job import TrainingResult


@dataclass
class Made:
    """What a command has made, from which all but the rows can be put back into the store."""

    runs: dict[str, tuple[Bundle, Bins]] = field(default_factory=dict)
    """The recorded runs, by the digest of their manifest."""
    unrecorded: dict[str, "TrainingResult"] = field(default_factory=dict)
    """By run id, the trees that could not be scored because rows were missing."""
    wanted: dict[str, Dataset] = field(default_factory=dict)
    """By id, the datasets of the runs that the current attempt has recorded."""

    def add(self, bundle: Bundle, bins: Bins) -> Bundle:
        self.runs[bundle.manifest.digest] = bundle, bins
        self.wanted.update({dataset.id: dataset for dataset in bundle.manifest.result.datasets})
        return bundle

    def put_back(self, store: Store) -> None:
        """Write again whatever the store has lost of the runs, other than their rows."""
        Store.prepare(store.location)
        if not self.runs:
            return
        bins_held, models = store.children("bins"), store.children("models")
        for bundle, bins in self.runs.values():
            manifest, result = bundle.manifest, bundle.manifest.result
            if f"{bins.id}.json" not in bins_held:
                store.put_bins(bins)
            recorded = f"{manifest.digest}.json" in store.manifest_names(result.run)
            if not (recorded and f"{result.model.sha256}.ubj" in models):
                store.put_run(manifest, bundle.model)


def require_rows(store: Store, datasets: list[Dataset]) -> None:
    """Raise DamagedError if a file of the datasets' chunks is gone. Put back their lists."""
    if missing := missing_chunks(store, datasets):
        raise DamagedError(
            f"{len(missing):,} chunk(s) of the rows, such as {missing[0][:12]}, have gone from "
            f"the store {store}."
        )
    for dataset in datasets:
        if not store.exists(f"datasets/{dataset.id}.json"):
            store.put_dataset(dataset)


@contextmanager
def advising(remedy: str) -> Iterator[None]:
    """Add a remedy to damage that the command cannot mend by itself."""
    try:
        yield
    except DamagedError as error:
        raise DamagedError(f"{error} {remedy}") from None


def holds_rows_and_bins(store: Store, result: Result) -> bool:
    return store.exists(f"bins/{result.bins}.json") and not missing_chunks(store, result.datasets)


@dataclass(frozen=True)
class Line:
    """What the store held, when a command began, of the runs that the command continues."""

    store: Store
    runs: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list)

    @classmethod
    def of(cls, request: Request) -> "Line":
        store, id = request.store, request.workflow.parent
        if id is None:
            return cls(store)
        if store.exists(external := f"models/{id}.ubj"):
            return cls(store, files=[external])
        parent = stored_run(store, id).manifest
        line = [parent, *(each.manifest for each in ancestors(store, parent))]
        results = [each.result for each in line]
        gone = set(missing_chunks(store, (d for each in results for d in each.datasets)))
        whole = {
            dataset.id: dataset
            for each in results
            for dataset in each.datasets
            if gone.isdisjoint(ref.id for ref in dataset.chunks)
        }
        for each in line:
            if each.result.inputs.dataset.id not in whole and home_of(each, store) == store:
                request.notify(
                    f"The store {store} lacks the rows of run {each.result.run[:12]}, which this "
                    "one continues. Until that is trained again, a replay needs --no-parents."
                )
        files = [f"models/{each.model.sha256}.ubj" for each in results]
        files += filter(store.exists, (f"bins/{each.bins}.json" for each in results))
        return cls(store, [each.run for each in results], files, list(whole.values()))

    def require(self) -> None:
        """Raise if the store has lost any of it since. No source of the command's has it."""
        store = self.store
        recorded = all(map(store.manifest_names, self.runs)) and all(map(store.exists, self.files))
        if not recorded or missing_chunks(store, self.datasets):
            raise StoreError(
                f"Files of the run or model that this one continues have gone from the store "
                f"{store}. Put them back or train that run again, and then run the same command, "
                "which reuses the rounds that the store has kept."
            )
