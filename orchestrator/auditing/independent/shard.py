"""One set of a rank's rows, with the sums and margins that a recorded tree gives on them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
from distributed import get_worker

from orchestrator.auditing.independent import gains
from orchestrator.auditing.independent.bin_codes import Cuts, Page, Router, paged
from orchestrator.auditing.independent.column_sampling import Scores
from orchestrator.cluster.collective.communicator import Abandoned, Communicator
from orchestrator.engines.job import Job
from orchestrator.engines.portable.spools import read_ahead
from orchestrator.errors import ClusterError
from orchestrator.exact.arrays import F32, F64, I32, I64, Array, Mask
from orchestrator.exact.kernels import inlined, kernel
from orchestrator.ingest.shards import Rows, RowSet
from orchestrator.model.boosters import offsets

T = TypeVar("T")

PAGE_CELLS = 2**22
WAVE_BINS = 2**21
"""About how many bins are held at a time, whatever the number of features."""


@dataclass(frozen=True)
class Start:
    """What the margins are before a run's first round."""

    intercept: list[float]
    cuts: Cuts
    trees: list[Router]
    """The parent's trees, on `cuts`."""

    def margins(self, rows: Rows) -> F32:
        margin = np.empty((len(rows), len(self.intercept)), np.float32)
        offset = offsets(rows.base_margin, rows.exposure, self.intercept)
        margin[:] = self.intercept if offset is None else offset.reshape(margin.shape)
        if self.trees:
            page = Page.of(rows.features, self.cuts, 0)
            for tree in self.trees:
                _add(margin[:, tree.tree.outputs], tree.values.take(tree.leaves(page), axis=0))
        return margin


def _add(margin: F32, values: F32) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        margin += values


@dataclass(frozen=True)
class Loaded:
    """A page, with its rows' other columns and their margins before the first round."""

    page: Page
    rows: Rows
    margin: F32

    @classmethod
    def of(cls, rows: Rows, cuts: Cuts, start: Start, first: int) -> "Loaded":
        page = Page.of(rows.features, cuts, first)
        return cls(page, rows.without_features(), start.margins(rows))


def load(job: Job, rows: RowSet, cuts: Cuts, start: Start, comm: Communicator) -> list[Loaded]:
    """Read this rank's share of `rows`. That is slow, so do it outside the collective."""
    # A rank with no rows of a set still takes part in its sums, and so needs its columns.
    reads = rows.reads(comm.rank, comm.size, job.coding) or [
        lambda: rows.reads(0, comm.size, job.coding)[0]()[:0]
    ]
    cells = min(PAGE_CELLS, rows.present // (comm.size * comm.threads))

    def tasks() -> Iterator[Callable[[], Loaded]]:
        first = 0
        for block in paged(read_ahead(reads, comm.threads), cells):
            yield partial(Loaded.of, block, cuts, start, first)
            first += len(block)

    loaded = []
    for part in read_ahead(tasks(), comm.threads):
        if comm.is_cancelled():
            raise Abandoned
        loaded.append(replace(part, page=_on_disk(part.page)) if job.on_disk else part)
    return loaded


class CodedShard:
    def __init__(
        self, loaded: list[Loaded], cuts: Cuts, comm: Communicator, pool: Executor
    ) -> None:
        self.cuts, self._comm, self._pool = cuts, comm, pool
        self._pages = [part.page for part in loaded]
        self.rows = Rows.join([part.rows for part in loaded])
        self.margin: F32 = np.concatenate([part.margin for part in loaded])
        """The margins after the rounds so far, rows by outputs."""

    def _map(self, work: Callable[..., T], *items: Sequence[object]) -> list[T]:
        in_turn = self._comm.threads == 1 or len(items[0]) == 1
        return list(map(work, *items) if in_turn else self._pool.map(work, *items))

    def leaves(self, tree: Router) -> list[I32]:
        """Return the leaf of each row, page by page."""
        return self._map(tree.leaves, self._pages)

    def add(self, margin: F32, tree: Router, leaves: list[I32], scale: float = 1) -> None:
        """Add the value of each row's leaf, times `scale`, to the tree's columns of `margin`."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = tree.values * np.float32(scale)

        def work(page: Page, of_rows: I32) -> None:
            _add(margin[page.rows, tree.tree.outputs], values.take(of_rows, axis=0))

        self._map(work, self._pages, leaves)

    def sums(self, tree: Router, leaves: list[I32], pair: tuple[F32, F32]) -> F64:
        """Return the sums of all ranks' gradient pairs in each leaf."""

        def work(page: Page, of_rows: I32) -> F64:
            gradient, hessian = pair[0][page.rows], pair[1][page.rows]
            return _add_by_leaf(of_rows, gradient, hessian, tree.left.size)

        return self._comm.allreduce(np.sum(self._map(work, self._pages, leaves), axis=0))

    def histograms(
        self, slots: I32, leaves: list[I32], pair: tuple[F32, F32], outputs: int = 1
    ) -> Iterator[list[tuple[F64, I64, int]]]:
        """Yield all ranks' histograms, for a wave of features at a time. `slots` is by leaf.

        A wave has a part for each thread: its histograms, where each starts, and its first feature.
        The waves are smaller if those of several `outputs` will be held together.
        """
        sizes, threads = self.cuts.sizes, self._comm.threads
        of_rows: list[I32] = self._map(partial(np.take, slots), leaves)
        ends = np.r_[0, np.cumsum(sizes)] * (int(slots.max()) + 1)

        def fill(part: tuple[F64, I64, int]) -> None:
            for page, of_row in zip(self._pages, of_rows, strict=True):
                columns = page.codes, page.starts, page.positions
                gradient, hessian = pair[0][page.rows], pair[1][page.rows]
                _add_to_histograms(*part, sizes, *columns, of_row, gradient, hessian)

        waves = np.unique(ends[:-1] * outputs // WAVE_BINS, return_index=True)[1].tolist()
        for first, stop in pairwise([*waves, sizes.size]):
            starts = ends[first : stop + 1] - ends[first]
            shares = sorted({(stop - first) * at // threads for at in range(threads + 1)})
            spans = [(starts[at : end + 1], first + at) for at, end in pairwise(shares)]
            local = np.zeros(2 * starts[-1])
            self._map(fill, [(local, *span) for span in spans])
            summed = self._comm.allreduce(local)
            yield [(summed, *span) for span in spans]

    def search(
        self,
        nodes: gains.Nodes,
        histograms: Iterator[list[tuple[F64, I64, int]]],
        directions: I64,
        rules: gains.Rules,
        unoffered: Mask,
    ) -> Iterator[Scores]:
        """Yield the scores of all features, in their order. `unoffered` is as in `gains.search`."""

        def work(part: tuple[F64, I64, int]) -> Scores:
            of_features = self.cuts.sizes, self.cuts.is_category, directions
            return Scores(part[2], *gains.search(*part, *of_features, nodes, rules, unoffered))

        for wave in histograms:
            yield from self._map(work, wave)


def _on_disk(page: Page) -> Page:
    worker = get_worker()
    try:
        return page.on_disk(worker.local_directory)
    except OSError as error:
        raise ClusterError(
            f"Worker {worker.address} cannot keep its rows in {worker.local_directory}: "
            f"{error.strerror}. Give Dask a --local-directory with room for them."
        ) from None


@inlined
def _add_pair(sums: F64, at: int, gradient: float, hessian: float) -> None:
    sums[np.uint64(2 * at)] += gradient  # an unsigned index is not checked for its sign
    sums[np.uint64(2 * at + 1)] += hessian


@kernel
def _add_by_leaf(leaves: I32, gradient: F32, hessian: F32, nodes: int) -> F64:
    sums = np.zeros(2 * nodes)
    for row in range(leaves.size):
        _add_pair(sums, leaves[row], gradient[row], hessian[row])
    return sums.reshape(nodes, 2)


@kernel
def _add_to_histograms(
    histograms: F64,
    offsets: I64,
    first: int,
    sizes: I64,
    codes: Array,
    starts: I64,
    positions: I32,
    slots: I32,
    gradient: F32,
    hessian: F32,
) -> None:
    """Add a page's pairs to the histograms of the features from `first`, each slots by codes."""
    feature, stop = first, first + offsets.size - 1
    while feature < stop:
        out, size = histograms[2 * offsets[feature - first] :], sizes[feature]
        column = codes[starts[feature] : starts[feature + 1]]
        if positions.size:
            rows = positions[starts[feature] : starts[feature + 1]]
            for at in range(column.size):
                row = np.uint32(rows[at])
                _add_pair(out, slots[row] * size + column[at], gradient[row], hessian[row])
        elif feature + 1 < stop:  # two dense features in one pass, which reads each pair once
            feature += 1
            next_out, next_size = histograms[2 * offsets[feature - first] :], sizes[feature]
            next_column = codes[starts[feature] : starts[feature + 1]]
            for at in range(column.size):
                slot, g, h = slots[at], gradient[at], hessian[at]
                _add_pair(out, slot * size + column[at], g, h)
                _add_pair(next_out, slot * next_size + next_column[at], g, h)
        else:
            for at in range(column.size):
                _add_pair(out, slots[at] * size + column[at], gradient[at], hessian[at])
        feature += 1
