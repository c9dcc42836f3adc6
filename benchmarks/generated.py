"""Seeded tables for the benchmarks."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

SPARSE_FEATURES = 21_692


def dense(rows, seed, width=28, classes=2):
    """Normal features, of which twelve matter: an interaction, a wave and a sum."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((width, rows), np.float32)
    signal = x[0] * x[1] + np.sin(2 * x[2]) + x[3:12].sum(axis=0) / 3 + random.logistic(size=rows)
    cuts = np.linspace(-4, 4, classes + 1)[1:-1]
    return pd.DataFrame(x.T).add_prefix("x").assign(label=np.digitize(signal, cuts))


def holed(rows, seed):
    """The dense table, with a tenth of the cells missing in every fourth feature."""
    frame, random = dense(rows, seed), np.random.default_rng([3, seed])
    for name in frame.columns[:-1:4]:
        frame[name] = frame[name].mask(random.random(rows) < 0.1)
    return frame


def skewed(rows, seed):
    """The dense table, with a third of its features as amounts and a third as counts."""
    frame = dense(rows, seed)
    amounts, counts = frame.columns[:-1:3], frame.columns[1:-1:3]
    frame[amounts] = np.exp(2 * frame[amounts].astype(np.float64) + 4).round(2)
    frame[counts] = np.exp(frame[counts] + 1).astype(np.int64)
    return frame


def mixed(rows, seed):
    """Twelve numbers and six texts of 2 to 2,000 levels. Four numbers and a text have holes."""
    random, effects = np.random.default_rng([4, seed]), np.random.default_rng(0)
    x = random.standard_normal((12, rows))
    signal = x[0] * x[1] + np.sin(2 * x[2]) + x[3:8].sum(axis=0) / 3 + random.logistic(size=rows)
    numbers = [*x[:6].round(3), *np.exp(x[6:9] + 4).round(2), *np.exp(x[9:] + 1).astype(np.int64)]
    frame = pd.DataFrame({f"x{at}": column for at, column in enumerate(numbers)})
    for at, levels in enumerate([2, 5, 12, 50, 300, 2_000]):
        shares = 1 / np.arange(1, levels + 1)
        codes = random.choice(levels, rows, p=shares / shares.sum())
        signal += effects.normal(0, 0.4, levels)[codes]
        frame[f"t{at}"] = pd.Index([f"{'abcdef'[at]}v{level}" for level in range(levels)])[codes]
    for name, share in {"x1": 0.02, "x4": 0.1, "x6": 0.3, "x7": 0.001, "t2": 0.05}.items():
        frame[name] = frame[name].mask(random.random(rows) < share)
    return frame.assign(label=(signal > 0).astype(np.int64))


def write_dense(folder, rows, files=8, table=dense, **shape):
    folder.mkdir(parents=True)
    for number in range(files):
        table(rows // files, number, **shape).to_parquet(folder / f"{number:03}.parquet")


def _effects():
    """The first 500 sparse features matter."""
    effects = np.random.default_rng(0).normal(size=SPARSE_FEATURES)
    effects[500:] = 0
    return effects


def sparse(rows, seed, values="counts"):
    """1% filled."""
    random = np.random.default_rng([1, seed])
    matrix = scipy.sparse.random(rows, SPARSE_FEATURES, 0.01, "csr", np.float32, random)
    if values == "counts":
        matrix.data = random.geometric(0.4, matrix.nnz).astype(np.float32)
    return matrix, (matrix @ _effects() + random.normal(size=rows) > 0).astype(int)


def write_sparse(folder, rows, files=4, values="counts"):
    from sklearn.datasets import dump_svmlight_file  # the hosts of `benchmarks.hosts` lack it

    folder.mkdir(parents=True)
    for number in range(files):
        dump_svmlight_file(*sparse(rows // files, number, values), str(folder / f"{number}.libsvm"))


def vectors(rows, seed, filled=0.002):
    """Continuous values as Spark's sparse vectors, and three classes."""
    random, cells = np.random.default_rng([2, seed]), rows * SPARSE_FEATURES
    gaps = random.standard_exponential(int(1.05 * cells * filled) + 100, np.float32) / filled
    places = np.cumsum(gaps.astype(np.int64) + 1) - 1
    starts = np.searchsorted(places, np.arange(rows + 1) * SPARSE_FEATURES).astype(np.int32)
    indices = (places[: starts[-1]] % SPARSE_FEATURES).astype(np.int32)
    values = 1 - random.random(len(indices), np.float32)
    matrix = scipy.sparse.csr_matrix((values, indices, starts), (rows, SPARSE_FEATURES))
    label = np.digitize(matrix @ _effects() + random.normal(0, 0.3, rows), [-0.2, 0.2])
    fields = {
        "type": np.zeros(rows, np.int8),
        "size": np.full(rows, SPARSE_FEATURES, np.int32),
        "indices": pa.ListArray.from_arrays(starts, indices),
        "values": pa.ListArray.from_arrays(starts, values),
    }
    features = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return pa.table({"features": features, "label": label})


def write_vectors(folder, rows, each=100_000):
    def write(number):
        table = vectors(min(each, rows - number * each), number)
        pq.write_table(table, folder / f"{number:03}.parquet", use_dictionary=False)

    folder.mkdir(parents=True)
    with ThreadPoolExecutor(min(os.cpu_count(), 8)) as pool:
        list(pool.map(write, range(-(-rows // each))))
