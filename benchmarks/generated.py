"""Seeded tables for the benchmarks."""

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

SPARSE_FEATURES = 21_692


def dense(rows, seed, width=28, classes=2):
    """Normal features, of which twelve matter: an interaction, a wave and a sum."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((width, rows), np.float32)
    signal = x[0] * x[1] + np.sin(2 * x[2]) + x[3:12].sum(axis=0) / 3 + random.logistic(size=rows)
    cuts = np.linspace(-4, 4, classes + 1)[1:-1]
    return pd.DataFrame(x.T).add_prefix("x").assign(label=np.digitize(signal, cuts))


def write_dense(folder, rows, files=8, **shape):
    folder.mkdir(parents=True)
    for number in range(files):
        dense(rows // files, number, **shape).to_parquet(folder / f"{number:03}.parquet")


def sparse(rows, seed, values="counts"):
    """1% filled. The first 500 features matter."""
    effects = np.random.default_rng(0).normal(size=SPARSE_FEATURES)
    effects[500:] = 0
    random = np.random.default_rng([1, seed])
    matrix = scipy.sparse.random(rows, SPARSE_FEATURES, 0.01, "csr", np.float32, random)
    if values == "counts":
        matrix.data = random.geometric(0.4, matrix.nnz).astype(np.float32)
    return matrix, (matrix @ effects + random.normal(size=rows) > 0).astype(int)


def write_sparse(folder, rows, files=4, values="counts"):
    folder.mkdir(parents=True)
    for number in range(files):
        dump_svmlight_file(*sparse(rows // files, number, values), str(folder / f"{number}.libsvm"))
