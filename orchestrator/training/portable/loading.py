"""Loading a rank's rows from the store into XGBoost's matrices, a chunk at a time."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from tempfile import SpooledTemporaryFile, TemporaryDirectory, mkdtemp
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa
import xgboost
from distributed import get_worker
from xgboost import Booster, DMatrix

from orchestrator.cluster.collective.communicator import Abandoned, Communicator
from orchestrator.errors import ClusterError
from orchestrator.exact.arrays import I64, Array, Matrix
from orchestrator.ingest.shards import Rows, stack
from orchestrator.training import matrices
from orchestrator.training.inherited import reads_of
from orchestrator.training.job import Job
from orchestrator.training.objectives.registry import objective_of
from orchestrator.training.portable.matrix_cache import cached_shard

T = TypeVar("T")

_PROBE_ROWS = 512
_PILOT_ROWS = 2**13
"""Blocks with fewer rows have too few in a leaf for their order to matter."""
_SPOOLED_BYTES = 2**25
_READERS = 4


@dataclass(frozen=True)
class Shard:
    """One rank's loaded rows."""

    rows: dict[str, Rows]
    """The rows of each set, without their features."""
    matrices: dict[str, DMatrix]
    """The matrix of each set. A rank that has no rows of a scored set has no such matrix."""
    probe: Rows
    """A few training rows with their features, to try saved models on."""
    probed: I64
    stored: Callable[[], Iterator[Rows]]
    """Reads the training rows from the store again, in the order in which they are held."""


class _Spool:
    """Blocks of features, for XGBoost to pass over several times. The file has no name."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0

    def add(self, features: Matrix) -> None:
        pickle.dump(features, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[Matrix]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


def read_ahead(reads: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """Yield the results in order, reading a few ahead while the caller works on one."""
    ahead = min(threads, _READERS)
    with ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[T]] = deque()
        for read in reads:
            pending.append(pool.submit(read))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _pilot(first: Rows) -> Booster | None:
    """Train one tree to sort rows by. Rows that share its leaf tend to share later leaves too."""
    if len(first) < _PILOT_ROWS or not isinstance(first.features, np.ndarray):
        return None
    options = {"max_bin": 32, "nthread": 1}
    rows = xgboost.QuantileDMatrix(first.features, np.arcsinh(first.label), **options)
    return xgboost.train(options | {"max_depth": 8}, rows, 1)


def _ordered(read: Callable[[], Rows], pilot: Booster | None) -> tuple[Rows, Array | None]:
    """Read a block, sorted for the CPU caches. Sums are exact, so the order changes no tree."""
    block = read()
    if pilot is None:
        return block, None
    order = np.argsort(pilot.inplace_predict(block.features))
    return block[order], order.astype(np.min_scalar_type(len(order)))


def loaded(job: Job, comm: Communicator) -> AbstractContextManager[Shard]:
    """Load or reuse a shard. Not inside the collective: XGBoost would merge the ranks' sketches."""
    recipe = job.inputs.recipe
    # A matrix keeps the feature weights that a keyed draw gives it.
    shape = recipe.params["max_bin"], recipe.column_sampling, comm.rank, comm.size, job.on_disk
    key = job.matrix_cache_key and (job.matrix_cache_key, *shape)
    return cached_shard(get_worker().address, key, partial(_loading, job, comm))


@contextmanager
def _loading(job: Job, comm: Communicator) -> Iterator[Shard]:
    scratch = get_worker().local_directory
    pa.default_memory_pool().release_unused()  # what ingest left there is of no use to XGBoost
    with TemporaryDirectory(dir=scratch) if job.on_disk else nullcontext() as folder:
        try:
            shard = _load(job, comm, scratch, folder)
        except OSError as error:
            raise ClusterError(
                f"Worker {get_worker().address} cannot use its scratch folder {scratch}: "
                f"{error.strerror}. Give Dask a --local-directory with room for its rows."
            ) from None
        try:
            yield shard
        finally:
            shard.matrices.clear()  # before their files go


def _load(job: Job, comm: Communicator, scratch: str, cache: str | None) -> Shard:
    params, training = job.inputs.recipe.params, job.sets["train"]
    reads = reads_of(job, "train", comm)
    start, stop = training.bounds(comm.size)[comm.rank : comm.rank + 2]
    probed = np.arange(0, stop - start, max((stop - start) // _PROBE_ROWS, 1))
    head = reads[0]()
    pilot = None if objective_of(params).by_group else _pilot(head)
    ordering = [partial(_ordered, read, pilot) for read in (lambda: head, *reads[1:])]
    light, probes, orders, first = [], [], [], 0
    with SpooledTemporaryFile(_SPOOLED_BYTES, dir=scratch) as file:
        spool = _Spool(file)
        for block, order in read_ahead(ordering, comm.threads):
            if comm.is_cancelled():
                raise Abandoned
            spool.add(block.features)
            probes.append(block[probed[(probed >= first) & (probed < first + len(block))] - first])
            light.append(
                _stripped(job, block, params["subsample"] < 1 or bool(job.matrix_cache_key))
            )
            orders.append(order)
            first += len(block)
        rows, probe = {"train": Rows.join(light)}, Rows.join(probes)
        light.clear()
        built = {"train": matrices.binned(spool, job.bins, params["max_bin"], comm.threads, cache)}
    for name in (name for name in job.sets if name != "train"):
        rows[name], matrix = _scored(job, name, comm, cache and mkdtemp(dir=cache), probe)
        built |= {} if matrix is None else {name: matrix}

    def stored() -> Iterator[Rows]:
        blocks = training.shard(comm.rank, comm.size, job.coding)
        for block, order in zip(blocks, orders, strict=True):
            yield block if order is None else block[order]

    return Shard(rows, built, probe, probed, stored)


def _stripped(job: Job, block: Rows, sampled: bool) -> Rows:
    """Return the block without its features, or any other array that the rounds do not need."""
    identities = block.identities if sampled else np.empty((len(block), 0), np.uint64)
    group = block.group if objective_of(job.inputs.recipe.params).by_group else None
    return replace(block.without_features(), identities=identities, group=group)


def _scored(
    job: Job, name: str, comm: Communicator, cache: str | None, probe: Rows
) -> tuple[Rows, DMatrix | None]:
    """Load rows to score, unbinned, so that values out of range go as in the saved model."""
    reads = reads_of(job, name, comm)
    if not reads:
        return _stripped(job, probe[:0], False), None
    light: dict[int, Rows] = {}

    class Blocks:
        def __iter__(self) -> Iterator[Matrix]:
            for at, block in enumerate(read_ahead(reads, comm.threads)):
                light[at] = _stripped(job, block, False)
                yield block.features

    if cache:
        matrix = matrices.paged(Blocks(), job.bins.categories, comm.threads, cache)
    else:
        matrix = matrices.plain(stack(list(Blocks())), job.bins.categories, comm.threads)
    return Rows.join(list(light.values())), matrix
