"""A cluster and a store, held for one run or for many on the same tables.

Files can go from a store at any time, so a session ends by checking that it still has the runs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from orchestrator.cluster.cluster import Cluster
from orchestrator.cluster.connect import connect
from orchestrator.cluster.on_worker import in_thread
from orchestrator.cluster.worker_checks import check_workers, this_machine
from orchestrator.engines.job import TrainingResult
from orchestrator.errors import DamagedError, InputError, StoreError
from orchestrator.records.schema import Bins, Dataset
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.parents import home_of
from orchestrator.store.chunk_format import missing_chunks
from orchestrator.store.erased import tombstone_of
from orchestrator.store.leases import Lease, job_lease
from orchestrator.store.store import Store
from orchestrator.training.parent_state import ancestry_of
from orchestrator.training.reading import Tables
from orchestrator.training.request import Request

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    request: Request
    cluster: Cluster
    lease: Lease
    """The lease keeps gc from removing what the session writes."""
    tables: Tables
    runs: dict[str, tuple[Bundle, Bins]] = field(default_factory=dict)
    """The recorded runs, by the digest of their manifest."""
    unrecorded: dict[str, TrainingResult] = field(default_factory=dict)
    """By run id, the trees that could not be scored because rows were missing."""
    datasets: dict[str, Dataset] = field(default_factory=dict)
    """By id, the datasets of the runs that the current attempt has recorded."""

    @property
    def store(self) -> Store:
        return self.request.store

    def keep(self, bundle: Bundle, bins: Bins) -> Bundle:
        """Note a recorded run as one that the store must hold at the end, and return it."""
        self.runs[bundle.manifest.digest] = bundle, bins
        self.datasets.update({dataset.id: dataset for dataset in bundle.manifest.result.datasets})
        return bundle

    def restore_runs(self) -> None:
        """Write again whatever the store has lost of the runs, other than their rows."""
        store = self.store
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


def in_session(request: Request, work: Callable[[Session], T]) -> T:
    """Call `work`. If the store turns out to lack rows, call it again to read the sources anew.

    When this returns, the store holds all that a replay of the recorded runs needs.
    """
    store = request.store
    request.invocation.look_ahead()
    with (
        connect(request.placement, request.listener) as cluster,
        job_lease(store, cluster.notify) as lease,
    ):
        in_thread(this_machine)  # for the manifest, while the workers describe theirs
        check_workers(cluster, store)
        ancestry = Ancestry.of(request)
        tables = Tables(cluster, store, request.frames, reuse=True, origin=request.origin)
        session = Session(request, cluster, lease, tables)
        if request.workflow.data.dataset:
            with advising("Prepare the data again, and then run the same command."):
                return _attempt(session, ancestry, work)
        try:
            return _attempt(session, ancestry, work)
        except DamagedError as error:
            cluster.notify(f"{error} It is made again from the source.")
        lease.widen()
        cluster.snapshots.clear()  # a query's rows were in the store too
        tables = Tables(cluster, store, request.frames, origin=request.origin)
        session = replace(session, tables=tables, datasets={})
        with advising("Run the same command again, after prepare if it names a dataset."):
            return _attempt(session, ancestry, work)


def _attempt(session: Session, ancestry: "Ancestry", work: Callable[[Session], T]) -> T:
    try:
        done = work(session)
    except InputError:
        session.restore_runs()
        ancestry.require()
        raise
    session.restore_runs()
    ancestry.require()
    restore_datasets(session.store, list(session.datasets.values()))
    return done


def restore_datasets(store: Store, datasets: list[Dataset]) -> None:
    """Write the datasets' lists again if they are lost. Raise DamagedError if a chunk is."""
    missing = missing_chunks(store, datasets)
    if missing:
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


@dataclass(frozen=True)
class Ancestry:
    """What the store held, when a command began, of the runs that the command continues."""

    store: Store
    runs: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list)

    @classmethod
    def of(cls, request: Request) -> "Ancestry":
        store, id = request.store, request.workflow.parent
        if id is None:
            return cls(store)
        if store.exists(f"models/{id}.ubj"):  # an external model
            return cls(store, files=[f"models/{id}.ubj"])
        manifests = ancestry_of(store, id)
        results = [manifest.result for manifest in manifests]
        datasets = [dataset for result in results for dataset in result.datasets]
        gone = set(missing_chunks(store, datasets))
        whole = {d.id: d for d in datasets if gone.isdisjoint(ref.id for ref in d.chunks)}
        for manifest, result in zip(manifests, results, strict=True):
            if result.inputs.dataset.id not in whole and home_of(manifest, store) == store:
                erased = tombstone_of(store, result.inputs.dataset.id)
                request.notify(
                    f"Rows of run {result.run[:12]}, which this one continues, were "
                    f"{erased.story(store)}. A replay needs --no-parents."
                    if erased
                    else f"The store {store} lacks the rows of run {result.run[:12]}, which this "
                    "one continues. Until that is trained again, a replay needs --no-parents."
                )
        files = [f"models/{result.model.sha256}.ubj" for result in results]
        files += filter(store.exists, (f"bins/{result.bins}.json" for result in results))
        return cls(store, [result.run for result in results], files, list(whole.values()))

    def require(self) -> None:
        """Raise if the store has lost any of it since. The command's inputs cannot rebuild it."""
        store = self.store
        recorded = all(map(store.manifest_names, self.runs)) and all(map(store.exists, self.files))
        if not recorded or missing_chunks(store, self.datasets):
            raise StoreError(
                f"Files of the run or model that this one continues have gone from the store "
                f"{store}. Put them back or train that run again, and then run the same command, "
                "which reuses the rounds that the store has kept."
            )
