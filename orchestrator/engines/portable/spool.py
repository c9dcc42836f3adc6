"""A rank's features in a file with no name, for XGBoost to pass over several times."""

import pickle
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any

import numpy as np

from orchestrator.exact.arrays import F32, Array, Matrix

_BAND_CELLS = 2**22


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

    def __init__(self, file: Any, width: int) -> None:
        self._file, self._width = file, width
        self._places: list[Array] = []

    def add(self, features: F32) -> None:
        self._file.write(np.ascontiguousarray(features, np.float32).data)

    def merge(self, places: list[Array]) -> None:
        """Say where in the whole each block's rows belong. Within a block those places ascend."""
        self._places = places

    def __iter__(self) -> Iterator[F32]:
        row = np.dtype((np.void, 4 * self._width))  # NumPy moves such rows in one piece
        rows = sum(map(len, self._places))
        cuts = np.r_[0 : rows : max(_BAND_CELLS // self._width, 1), rows].astype(np.uint32)
        for start, stop in pairwise(cuts):
            band, first = np.empty(stop - start, row), 0
            for places in self._places:
                low, high = places.searchsorted(np.array([start, stop])).tolist()
                self._file.seek((first + low) * row.itemsize)
                read = self._file.read((high - low) * row.itemsize)
                band[places[low:high] - start] = np.frombuffer(read, row)
                first += len(places)
            yield band.view(np.float32).reshape(-1, self._width)
