"""Loading a rank's rows from the store into XGBoost's matrices, a chunk at a time."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from tempfile import SpooledTemporaryFile, TemporaryDirectory, mkdtemp
from typing import IO, NamedTuple

import numpy as np
from distributed import get_worker
from xgboost import DMatrix

from orchestrator.cluster.collective.communicator import Abandoned, Communicator
from orchestrator.compat.allocators import release_freed_memory
from orchestrator.engines.job import Job
from orchestrator.engines.matrix_inputs import gpu_rows, is_routed, reads_of
from orchestrator.engines.portable.row_order import Pilot
from orchestrator.engines.portable.spools import MergingSpool, Spool, read_ahead
from orchestrator.engines.portable.twins import Twins, twinned
from orchestrator.errors import ClusterError
from orchestrator.exact.arrays import F32, I64, Array, Matrix, stack
from orchestrator.exact.order import stable_order
from orchestrator.ingest.shards import Rows
from orchestrator.model import matrices
from orchestrator.model.gpu_routing import GpuRows
from orchestrator.objectives.registry import objective_of
from orchestrator.records.recipe import output_count

_PROBE_ROWS = 512
_ORDERED_ROWS = 2**15
"""Fewer rows than this fit in the CPU's caches, in any order."""
_REPAYING_TREES = 256
"""On that many rows, so many trees repay the pilot's own time. On more rows, fewer do."""
_FEWEST_TREES = 16
"""However many the rows, fewer trees do not repay their sorting."""
_SPOOLED_BYTES = 2**25
_IDLE_SECONDS = 120
"""A cached shard is dropped after this long without a trial, in case its driver has died."""


@dataclass(frozen=True)
class Shard:
    """One rank's loaded rows."""

    rows: dict[str, Rows]
    """The rows of each set, without their features."""
    routed: dict[str, list[F32]]
    """The features, in blocks, of each scored set whose margins need no XGBoost."""
    matrices: dict[str, DMatrix]
    """The matrix of each other set. A rank that has no rows of a scored set has none for it."""
    twins: Twins | None
    """What the columns of the training matrix are, if they are not the features."""
    probe: Rows
    """A few training rows with their features, to try saved models on."""
    probed: Array
    stored: Callable[[], Iterator[tuple[slice | Array, Rows]]]
    """Reads the training rows from the store again, each block with where its rows are held."""
    on_gpu: dict[str, GpuRows]
    """The features of every set, if the rounds stay on a GPU."""


class _Held(NamedTuple):
    key: Hashable
    shard: Shard
    stack: ExitStack


class _Cached(NamedTuple):
    """The shards that a worker keeps between the trials of a search, by their slots."""

    search: str
    slots: dict[int, _Held]
    expiry: threading.Timer


_Lane = tuple[str, int]
"""A worker's address, and a number for each of the trials that share it."""
_cache: dict[_Lane, _Cached] = {}
"""The shards of each lane. While one is in use all are taken out, for that task alone."""


@contextmanager
def loaded(job: Job, comm: Communicator) -> Iterator[Shard]:
    """Load or reuse a shard. Not inside the collective: XGBoost would merge the ranks' sketches."""
    recipe, address = job.inputs.recipe, get_worker().address
    # A matrix keeps the feature weights that a keyed draw gives it.
    shape = recipe.params["max_bin"], recipe.column_sampling, comm.rank, comm.size, job.on_disk
    key = recipe.split, *shape, twinned(job, comm.size), is_routed(job)
    lane = address, comm.lane or 0
    slots = _take_cached(lane, job.matrix_cache_key)
    if comm.lane is None:  # it may need all of the worker's memory
        release_shards(address)
    try:
        if job.matrix_slot in slots and slots[job.matrix_slot].key != key:
            slots.pop(job.matrix_slot).stack.close()
        if job.matrix_slot not in slots:
            stack = ExitStack()
            slots[job.matrix_slot] = _Held(key, stack.enter_context(_loading(job, comm)), stack)
        yield slots[job.matrix_slot].shard
        if job.matrix_cache_key:
            _take_cached(lane, None)
            expiry = threading.Timer(_IDLE_SECONDS, _take_cached, [lane, None])
            expiry.daemon = True
            _cache[lane], slots = _Cached(job.matrix_cache_key, slots, expiry), {}
            expiry.start()
    finally:
        _close(slots)


def _take_cached(lane: _Lane, search: str | None) -> dict[int, _Held]:
    """Take out a lane's shards if they are this search's, and otherwise drop them."""
    cached = _cache.pop(lane, None)
    if cached:
        cached.expiry.cancel()
        if cached.search == search:
            return cached.slots
        _close(cached.slots)
    return {}


def _close(slots: dict[int, _Held]) -> None:
    while slots:
        slots.popitem()[1].stack.close()


def release_shards(address: str | None = None) -> None:
    """Drop the cached shards of one worker, or of all in this process."""
    for lane in list(_cache):
        if address in (None, lane[0]):
            _take_cached(lane, None)


@contextmanager
def _loading(job: Job, comm: Communicator) -> Iterator[Shard]:
    scratch = get_worker().local_directory
    release_freed_memory()  # what ingest left there is of no use to XGBoost
    with TemporaryDirectory(dir=scratch) if job.on_disk else nullcontext() as folder:
        try:
            shard = _load(job, comm, scratch, folder)
        except OSError as error:
            raise ClusterError(
                f"Worker {get_worker().address} cannot use its scratch folder {scratch}: "
                f"{error.strerror}. Give Dask a --local-directory with room for its rows."
            ) from None
        release_freed_memory()
        try:
            yield shard
        finally:
            shard.matrices.clear()  # before their files go


def _load(job: Job, comm: Communicator, scratch: str, cache: str | None) -> Shard:
    bins, max_bin = job.bins, job.inputs.recipe.params["max_bin"]
    on_gpu = gpu_rows(job, comm)
    holed = () if on_gpu else twinned(job, comm.size)
    twins = Twins(bins, max_bin, holed) if holed else None
    if twins:
        bins, max_bin = twins.bins, twins.max_bin
    # Rows to score stay unbinned, so that values out of range go as in the saved model.
    scored = {name: _Scored(job, name, comm) for name in job.sets if name != "train"}
    with SpooledTemporaryFile(_SPOOLED_BYTES, dir=scratch) as file, ThreadPoolExecutor(1) as aside:
        spooled = _spooled(job, comm, file, twins, on_gpu.get("train"))
        spool, training, probe, probed, places = spooled
        # XGBoost builds much of a matrix on one thread, so these are read meanwhile.
        on_host = scored if is_routed(job) and not on_gpu else {}
        read = {name: aside.submit(blocks.to_route) for name, blocks in on_host.items()}
        built = {"train": matrices.binned(spool, bins, max_bin, comm.threads, cache)}
    rows, routed = {"train": training}, {}
    for name, blocks in scored.items():
        if name in read:
            routed[name] = read[name].result()
        elif on_gpu:
            for block in blocks:
                on_gpu[name].add(block)
        elif blocks.reads and cache:
            folder = mkdtemp(dir=cache)
            built[name] = matrices.paged(blocks, job.bins.categories, comm.threads, folder)
        elif blocks.reads:
            built[name] = matrices.plain(stack(list(blocks)), job.bins.categories, comm.threads)
        rows[name] = Rows.join(blocks.light or [_stripped(job, probe[:0], False)])
    if job.inputs.recipe.uses_queries:
        for name in rows:
            job.sets[name].check_query_weights(rows[name])

    def stored() -> Iterator[tuple[slice | Array, Rows]]:
        at = slice(0, 0)
        for block in job.sets["train"].shard(comm.rank, comm.size, job.coding):
            at = slice(at.stop, at.stop + len(block))
            yield at if places is None else places[at], block

    probed = probed if places is None else places[probed]
    return Shard(rows, routed, built, twins, probe, probed, stored, on_gpu)


class _Spooled(NamedTuple):
    features: Iterable[Matrix]
    rows: Rows
    probe: Rows
    probed: I64
    """Where the rows of `probe` are, in the stored order."""
    places: Array | None
    """Where each row is held, if that is not in the stored order."""


def _spooled(
    job: Job, comm: Communicator, file: IO[bytes], twins: Twins | None, on_gpu: GpuRows | None
) -> _Spooled:
    """Read the training rows, and put their features `on_gpu`, or else into `file`."""
    params = job.inputs.recipe.params
    reads = reads_of(job, "train", comm)
    start, stop = job.sets["train"].bounds(comm.size)[comm.rank : comm.rank + 2]
    probed = np.arange(0, stop - start, max((stop - start) // _PROBE_ROWS, 1))
    head = reads[0]()
    movable = isinstance(head.features, np.ndarray) and not (job.on_disk or _needs_groups(job))
    trees = job.inputs.recipe.rounds * output_count(params)
    needed = max(_ORDERED_ROWS * _REPAYING_TREES / (stop - start), _FEWEST_TREES)
    repaid = job.matrix_cache_key or trees >= needed
    worthwhile = repaid and _ORDERED_ROWS <= stop - start < 2**32
    pilot = None
    if movable and worthwhile and not on_gpu:
        pilot = Pilot(head, job.bins.categories, comm.threads, holes=twins is None)
    spool = MergingSpool(file, comm.threads) if pilot else on_gpu or Spool(file)

    def prepared(read: Callable[[], Rows]) -> tuple[Rows, Matrix, Array | None]:
        block = read()
        features = twins.codes(block.features) if twins else block.features
        if pilot is None:
            return block, features, None
        keys = pilot.keys(block.features)
        return block, features.take(stable_order(keys), axis=0), keys

    sampled = params["subsample"] < 1 or bool(job.matrix_cache_key)
    steps = [partial(prepared, read) for read in (lambda: head, *reads[1:])]
    light, probes, keys = [], [], []
    first = 0
    for block, features, block_keys in read_ahead(steps, comm.threads):
        if comm.is_cancelled():
            raise Abandoned
        spool.add(features)
        probes.append(block[probed[(probed >= first) & (probed < first + len(block))] - first])
        light.append(_stripped(job, block, sampled))
        if block_keys is not None:
            keys.append(block_keys)
        first += len(block)
    rows, probe = Rows.join(light), Rows.join(probes)
    if not isinstance(spool, MergingSpool):
        return _Spooled(spool, rows, probe, probed, None)
    order = stable_order(np.concatenate(keys))
    places = np.empty(first, np.uint32)
    places[order] = np.arange(first, dtype=np.uint32)
    block_ends = np.cumsum(list(map(len, keys[:-1])), dtype=int)
    spool.merge([np.sort(of_block) for of_block in np.split(places, block_ends)])
    return _Spooled(spool, rows[order], probe, probed, places)


def _needs_groups(job: Job) -> bool:
    """Return whether the rows must keep their groups, and their stored order."""
    return job.inputs.recipe.uses_queries or objective_of(job.inputs.recipe.params).by_group


def _stripped(job: Job, block: Rows, sampled: bool) -> Rows:
    """Return the block without its features, or any other array that the rounds do not need."""
    identities = block.identities if sampled else np.empty((len(block), 0), np.uint64)
    group = block.group if _needs_groups(job) else None
    return replace(block.without_features(), identities=identities, group=group)


class _Scored:
    """The features of a rank's rows to score, in blocks. A pass leaves the rest in `light`."""

    def __init__(self, job: Job, name: str, comm: Communicator) -> None:
        self._job, self._threads = job, comm.threads
        self.reads = reads_of(job, name, comm)
        self.light: list[Rows] = []

    def __iter__(self) -> Iterator[Matrix]:
        for at, block in enumerate(read_ahead(self.reads, self._threads)):
            if at == len(self.light):
                self.light.append(_stripped(self._job, block, False))
            yield block.features

    def to_route(self) -> list[F32]:
        return [np.require(block, np.float32, ["C", "W"]) for block in self]
