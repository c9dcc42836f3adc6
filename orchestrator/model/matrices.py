"""The matrices that XGBoost reads."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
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


def binned(
    blocks: Iterable[Matrix], bins: Bins, max_bin: int, threads: int, folder: str | None = None
) -> DMatrix:
    """Return a matrix quantised at our bin edges. With `folder` it is kept there, not in memory."""
    columns = [
        np.array(edges or range(len(words)), np.float32)
        for edges, words in zip(bins.edges, bins.categories, strict=True)
    ]
    sizes = [len(column) for column in columns]
    rows, column_starts = np.concatenate(list(map(np.arange, sizes))), np.cumsum([0, *sizes])
    edges_alone = scipy.sparse.csc_matrix((np.concatenate(columns), rows, column_starts)).tocsr()
    # XGBoost copies the types in every round, which tells on wide data. By default all are numbers.
    types = feature_types(bins.categories) if any(bins.categories) else None
    options: dict[str, Any] = {"max_bin": max_bin, "nthread": threads, "enable_categorical": True}
    reference = QuantileDMatrix(edges_alone, feature_types=types, **options)
    kind = ExtMemQuantileDMatrix if folder else QuantileDMatrix
    matrix = kind(
        _BlockIter(blocks, types, folder and f"{folder}/binned"), ref=reference, **options
    )
    starts, cuts = matrix.get_quantile_cut()
    for at, edges in enumerate(bins.edges):
        inner_cuts = cuts[starts[at] + 1 : starts[at + 1] - 1].tolist()
        if len(edges) > 1 and inner_cuts != edges[1:max_bin].tolist():
            raise EngineFault(f"Engine fault: XGBoost did not cut feature {at} at the bin edges.")
    return matrix
