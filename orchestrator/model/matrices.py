"""The matrices that XGBoost reads."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
from xgboost import DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

from orchestrator.compat.model_document import feature_types
from orchestrator.errors import EngineFault
from orchestrator.exact.arrays import F32, Matrix, stack
from orchestrator.records.schema import Bins

PAGE_CELLS = 2**23
"""On disk, blocks are joined into pages of about this size: each costs a pass of its own."""


def plain(
    features: Matrix,
    categories: Sequence[Sequence[str]],
    threads: int,
    base_margin: F32 | None = None,
) -> DMatrix:
    """Return a matrix of the unbinned values, in memory."""
    return DMatrix(
        features,
        base_margin=base_margin,
        feature_types=feature_types(categories),
        enable_categorical=True,
        nthread=threads,
    )


class _BlockIter(DataIter):
    def __init__(
        self, blocks: Iterable[Matrix], types: list[str] | None, cache: str | None
    ) -> None:
        super().__init__(cache_prefix=cache, on_host=False)
        self._blocks, self._types = blocks, types
        self._left: Iterator[Matrix] | None = None

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._left is None:
            self._left = _pages(self._blocks) if self.cache_prefix else iter(self._blocks)
        features = next(self._left, None)
        if features is None:
            return False
        if self.cache_prefix:
            _require_room(features, os.path.dirname(self.cache_prefix))
        input_data(data=features, feature_types=self._types)
        return True

    def reset(self) -> None:
        self._left = None


def _require_room(page: Matrix, folder: str) -> None:
    """Raise if a page may not fit on the disk. A write that fails in XGBoost ends the process."""
    if shutil.disk_usage(folder).free < 8 * (page.size + page.shape[0]):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _pages(blocks: Iterable[Matrix]) -> Iterator[Matrix]:
    page: list[Matrix] = []
    for block in blocks:
        if page and block.size + sum(earlier.size for earlier in page) > PAGE_CELLS:
            joined, page = stack(page), []
            yield joined
        page.append(block)
    yield stack(page)


def paged(
    blocks: Iterable[Matrix], categories: Sequence[Sequence[str]], threads: int, folder: str
) -> DMatrix:
    """Return a matrix of the unbinned values, kept on disk in `folder`."""
    passes = _BlockIter(blocks, feature_types(categories), f"{folder}/plain")
    return DMatrix(passes, nthread=threads, enable_categorical=True)


def _reference(bins: Bins, max_bin: int, threads: int) -> DMatrix:
    """Return a matrix of the bin edges alone, which XGBoost cuts at just those."""
    columns = [
        np.array(edges or range(len(words)), np.float32)
        for edges, words in zip(bins.edges, bins.categories, strict=True)
    ]
    sizes = [len(column) for column in columns]
    rows, column_starts = np.concatenate(list(map(np.arange, sizes))), np.cumsum([0, *sizes])
    edges_alone = scipy.sparse.csc_matrix((np.concatenate(columns), rows, column_starts)).tocsr()
    options = _options(max_bin, threads)
    return QuantileDMatrix(edges_alone, feature_types=_types(bins), **options)


def _options(max_bin: int, threads: int) -> dict[str, Any]:
    return {"max_bin": max_bin, "nthread": threads, "enable_categorical": True}


def _types(bins: Bins) -> list[str] | None:
    # XGBoost copies the types in every round, which tells on wide data. By default all are numbers.
    return feature_types(bins.categories) if any(bins.categories) else None


def _checked_cuts(matrix: DMatrix, bins: Bins, max_bin: int) -> list[F32]:
    starts, joined = matrix.get_quantile_cut()
    cuts = [joined[start:stop] for start, stop in pairwise(starts.tolist())]
    for at, edges in enumerate(bins.edges):
        if len(edges) > 1 and not np.array_equal(cuts[at][1:-1], edges[1:max_bin]):
            raise EngineFault(f"Engine fault: XGBoost did not cut feature {at} at the bin edges.")
    return cuts


def bounds_of(bins: Bins, max_bin: int) -> list[F32]:
    """Return where XGBoost lets each bin of each feature start, and the last one end."""
    cuts = _checked_cuts(_reference(bins, max_bin, 1), bins, max_bin)
    return [
        np.arange(len(words) + 1, dtype=np.float32) if words else own
        for own, words in zip(cuts, bins.categories, strict=True)
    ]


def binned(
    blocks: Iterable[Matrix], bins: Bins, max_bin: int, threads: int, folder: str | None = None
) -> DMatrix:
    """Return a matrix quantised at our bin edges. With `folder` it is kept there, not in memory."""
    kind = ExtMemQuantileDMatrix if folder else QuantileDMatrix
    passes = _BlockIter(blocks, _types(bins), folder and f"{folder}/binned")
    matrix = kind(passes, ref=_reference(bins, max_bin, threads), **_options(max_bin, threads))
    _checked_cuts(matrix, bins, max_bin)
    return matrix
