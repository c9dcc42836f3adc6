"""Bin edges, chosen from a sample that does not depend on where or in what order rows are held."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.cluster.in_process import task_threads
from orchestrator.errors import InputError, quoted
from orchestrator.exact import hashing
from orchestrator.exact.arrays import F32, I32, I64, U64, Mask, Matrix, flat, stack
from orchestrator.exact.kernels import kernel
from orchestrator.records.schema import Bins, Schema
from orchestrator.store.chunks import Chunk

MAX_CATEGORIES = 2**20
_BLOCKS_PER_THREAD = 4
_NO_EDGES = np.empty(0, np.float32)


def sample_size(cells: int) -> int:
    """Return about how many training rows to choose the edges from, given the cells in a row."""
    return min(max(2**24 // cells, 2**14), 2**18)


@kernel
def extremes(rows: F32, chosen: Mask) -> tuple[F32, F32]:
    """Return each column's lowest and highest value in the `chosen` rows, or inf and -inf."""
    low = np.full(rows.shape[1], np.inf, np.float32)
    high = np.full(rows.shape[1], -np.inf, np.float32)
    for row in range(chosen.size):
        for at in range(rows.shape[1] if chosen[row] else 0):
            low[at] = rows[row, at] if rows[row, at] < low[at] else low[at]
            high[at] = rows[row, at] if rows[row, at] > high[at] else high[at]
    return low, high


@kernel
def count_missing(rows: F32, chosen: Mask) -> I64:
    """Return how many of the `chosen` rows lack each column."""
    counts = np.zeros(rows.shape[1], np.int64)
    for row in range(chosen.size):
        for at in range(rows.shape[1] if chosen[row] else 0):
            counts[at] += 1 if np.isnan(rows[row, at]) else 0
    return counts


@kernel
def sparse_extremes(indices: I32, values: F32, width: int) -> tuple[F32, F32]:
    """Return what `extremes` does, for the entries of a sparse matrix."""
    low = np.full(width, np.inf, np.float32)
    high = np.full(width, -np.inf, np.float32)
    for at in range(values.size):
        low[indices[at]] = min(low[indices[at]], values[at])
        high[indices[at]] = max(high[indices[at]], values[at])
    return low, high


def edges_of(sample: F32, low: float, high: float, max_bin: int) -> F32:
    """Return at most `max_bin` + 1 ascending edges, from the feature's true `low` to `high`.

    Each but the last starts a bin. With few distinct values, every one is an edge.
    """
    if not low <= high:
        return _NO_EDGES  # the feature is always missing
    ordered = np.concatenate([sample, np.array([low, high], np.float32)])
    ordered.sort()
    return _edges_of_sorted(ordered, max_bin)


@kernel
def _edges_of_sorted(ordered: F32, max_bin: int) -> F32:
    """Return the edges of ascending values, which end with any that are missing."""
    firsts, distinct = np.zeros(ordered.size, np.int64), 1
    for at in range(1, ordered.size):
        if ordered[at] > ordered[at - 1]:
            firsts[distinct] = at
            distinct += 1
    if distinct <= max_bin:
        return ordered[firsts[:distinct]]
    return ordered[firsts[bin_starts(firsts[1:distinct], max_bin)]]


@kernel
def bin_starts(reached: I64, bins: int) -> I64:
    """Return where bins start in cumulative counts, each taking an equal part of the rows left.

    A value that fills many bins' worth of rows therefore does not use up those bins.
    """
    starts = np.zeros(bins + 1, np.int64)
    for done in range(1, bins):
        left = bins - done + 1
        before = reached[starts[done - 1] - 1] if done > 1 else 0
        wanted = before + (reached[-1] - before + left - 1) // left
        # As many distinct values must stay as there are bins to fill.
        low, high = 0, reached.size - left
        while low < high:  # np.searchsorted would have numba load scipy.linalg
            middle = (low + high) // 2
            low, high = (middle + 1, high) if reached[middle] < wanted else (low, middle)
        starts[done] = low + 1
    starts[bins] = reached.size
    return starts


@dataclass(frozen=True)
class FeatureSample:
    """What a chunk's training rows add to the choice of bins."""

    share: float
    draws: U64
    entries: int
    """The number of cells in the training rows, or of entries if they are sparse."""
    sample: Matrix
    low: F32
    high: F32
    categories: dict[int, pa.Array]


def sample_features(chunk: Chunk, schema: Schema, training: Mask, share: float) -> FeatureSample:
    draws = hashing.draw(chunk.identities, hashing.BINS)
    sampled = training & hashing.below(draws, share)
    categories = {
        at: words.take(np.flatnonzero(np.bincount(chunk.codes(at)[training] + 1)[1:]))
        for at, words in chunk.vocabularies.items()
        if schema.columns[at].role == "feature"
    }
    if schema.sparse:
        values = _rows_where(chunk.features, training)
        entries = values.size
        low, high = sparse_extremes(
            flat(values.indices, np.int32), flat(values.data, np.float32), schema.sparse
        )
    else:
        entries = int(np.count_nonzero(training)) * chunk.features.shape[1]
        low, high = extremes(chunk.features, training)
    sample = _rows_where(chunk.features, sampled)
    return FeatureSample(share, draws[sampled], entries, sample, low, high, categories)


def _rows_where(features: Matrix, mask: Mask) -> Matrix:
    if mask.all():
        return features
    return features.compress(mask, 0) if isinstance(features, np.ndarray) else features[mask]


def choose_bins(schema: Schema, parts: list[FeatureSample], share: float, max_bin: int) -> Bins:
    """Return each feature's edges or categories, from `share` of the training rows."""
    samples = [_rows_where(part.sample, hashing.below(part.draws, share)) for part in parts]
    low = reduce(np.minimum, (part.low for part in parts))
    high = reduce(np.maximum, (part.high for part in parts))
    features = schema.features

    def edges_from(first: int, columns: Matrix) -> list[F32]:
        return [
            _NO_EDGES if features[at].is_text else edges_of(column, low[at], high[at], max_bin)
            for at, column in enumerate(columns, first)
        ]

    def edges_between(ends: tuple[int, int]) -> list[F32]:
        first, stop = ends
        columns = np.empty((stop - first, sum(map(len, samples))), np.float32)
        np.concatenate([sample[:, first:stop].T for sample in samples], axis=1, out=columns)
        return edges_from(first, columns)

    if schema.sparse:  # its columns are too short to repay a thread
        by_feature = stack(samples).tocsc()
        edges = edges_from(0, np.split(by_feature.data, by_feature.indptr[1:-1]))
    else:
        threads = task_threads()  # it has no other task meanwhile
        step = -(-len(features) // (_BLOCKS_PER_THREAD * threads))
        blocks = pairwise([*range(0, len(features), step), len(features)])
        with ThreadPoolExecutor(threads) as pool:
            edges = [each for block in pool.map(edges_between, blocks) for each in block]
    categories: list[list[str]] = []
    for at, feature in enumerate(features):
        if not feature.is_text:
            categories.append([])
            continue
        words = pc.unique(pa.chunked_array([part.categories[at] for part in parts])).sort()
        if len(words) > MAX_CATEGORIES:
            raise InputError(
                f"Column {quoted(feature.name)} has {len(words):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. If it names the rows, list it under data.id or data.drop."
            )
        categories.append(words.to_pylist())
    if not any(map(len, edges)) and not any(categories):
        raise InputError("Every feature is missing in every training row.")
    return Bins(edges=edges, categories=categories)
