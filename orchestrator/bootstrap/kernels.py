"""Compiling the kernels, or loading them from numba's cache, once for all forked workers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.portable.gradients import Gradients
from orchestrator.exact import functions, hashing
from orchestrator.ingest import bins
from orchestrator.ingest.keys import hash_rows
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.evaluator import Evaluator


def load_kernels() -> None:
    """Call each common kernel once. No thread may start here, as a fork would not copy it."""
    values = np.arange(4, dtype=np.float32)
    comm = Communicator(0, 1, 1, "")
    keys = hashing.draw(hashing.text_words(np.zeros(4, np.uint8), np.arange(5)), hashing.SPLIT)
    functions.exp(functions.log(values))
    bins.extremes(values[:, None], values > 0)
    bins.count_missing(values[:, None], values > 0)
    hash_rows(values[:, None], [0])
    bins.edges_of(values, 0, 3, 2)
    rows = Rows(values, keys, values % 2)
    for objective, metric in (("reg:squarederror", "rmse"), ("binary:logistic", "logloss")):
        params = {"objective": objective, "subsample": 1}
        evaluator = Evaluator(rows, params, [metric], comm, ThreadPoolExecutor())
        gradients = Gradients(evaluator, guarded=True)
        gradients.quantise(gradients.compute(0, values[:, None]), comm.allreduce)
