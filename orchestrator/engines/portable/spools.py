"""Where a rank's features wait, in a file with no name, for XGBoost to pass over several times."""

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import call
from typing import IO, Any, TypeVar

import numpy as np

from orchestrator.exact.arrays import Array, Matrix
from orchestrator.ingest.shards import READERS
from orchestrator.tables.readers.threads import in_threads

T = TypeVar("T")

_BAND_CELLS = 2**21


def read_ahead(reads: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """Yield the results in order, reading a few ahead while the caller works on one."""
    return in_threads(call, reads, min(threads, READERS))


class Spool:
    """Blocks of features, which come back as they went in."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0

    def add(self, features: Matrix) -> None:
        pickle.dump(features, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[Matrix]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


class MergingSpool:
    """Dense blocks that are each sorted, and come back merged, without all being in memory."""

    def __init__(self, file: Any, threads: int) -> None:
        self._file, self._threads = file, threads
        self._lock = threading.Lock()

    def add(self, features: Array) -> None:
        self._dtype, self._width = features.dtype, features.shape[1]
        self._file.write(np.ascontiguousarray(features).data)

    def merge(self, places: list[Array]) -> None:
        """Say where in the whole each block's rows belong. Within a block those places ascend."""
        *firsts, rows = np.cumsum([0, *map(len, places)])
        cuts = np.r_[0 : rows : max(_BAND_CELLS // self._width, 1), rows].astype(np.uint32)
        self._places = np.concatenate(places)
        self._spans = np.array([own.searchsorted(cuts) for own in places]).T + firsts
        """For each band, where in the file each block's part of it starts."""

    def _band(self, starts: Array, stops: Array) -> Array:
        row = np.dtype((np.void, self._dtype.itemsize * self._width))  # NumPy moves it in one piece
        spans = list(zip(starts.tolist(), stops.tolist(), strict=True))
        places = np.concatenate([self._places[start:stop] for start, stop in spans])
        band, stored, done = np.empty(len(places), row), np.empty(len(places), row), 0
        with self._lock:
            for start, stop in spans:
                self._file.seek(start * row.itemsize)
                self._file.readinto(stored[done : done + stop - start].view(np.uint8))
                done += stop - start
        band[places - places.min()] = stored
        return band.view(self._dtype).reshape(-1, self._width)

    def __iter__(self) -> Iterator[Array]:
        bands = (partial(self._band, *ends) for ends in pairwise(self._spans))
        return read_ahead(bands, self._threads)
