"""Stock XGBoost on CuPy, as its users would run it: `gpu_peers WHAT FOLDER PARAMS ROUNDS ...`.

With the device "cpu" among the parameters it takes NumPy, so that it can be tried without a GPU.
"""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path


def _arrays(device):
    return import_module("cupy" if device == "cuda" else "numpy")


def _read(file, device):
    import pandas as pd

    frame = pd.read_parquet(file)
    label = frame.pop("label")
    return tuple(_arrays(device).asarray(part.to_numpy("float32")) for part in (frame, label))


def _client(device, workers, scheduler):
    from distributed import Client, LocalCluster

    if scheduler:
        return Client(scheduler)
    local = {"n_workers": workers, "host": "127.0.0.1", "dashboard_address": None}
    if device == "cpu":
        return Client(LocalCluster(**local))
    from dask_cuda import LocalCUDACluster

    threads = max(len(os.sched_getaffinity(0)) // workers, 1)
    return Client(LocalCUDACluster(**local, threads_per_worker=threads))


def with_dask(files, params, rounds, workers, scheduler=None):
    import dask
    import dask.array
    import pyarrow.parquet
    import xgboost.dask

    device, features, labels = params["device"], [], []
    with _client(device, int(workers), scheduler) as client:
        for file in files:
            about = pyarrow.parquet.read_metadata(file)
            shapes = (about.num_rows, about.num_columns - 1), (about.num_rows,)
            parts = dask.delayed(_read, nout=2)(file, device)
            for whole, part, shape in zip((features, labels), parts, shapes, strict=True):
                meta = _arrays(device).empty([0] * len(shape), "float32")
                whole.append(dask.array.from_delayed(part, shape, meta=meta))
        held = client.persist(list(map(dask.array.concatenate, (features, labels))))
        xgboost.dask.train(client, params, xgboost.dask.DaskQuantileDMatrix(client, *held), rounds)


def a_round(files, params, rounds):
    """Print the seconds that a round takes in one process."""
    import xgboost

    device = params["device"]
    parts = zip(*(_read(file, device) for file in files), strict=True)
    matrix = xgboost.QuantileDMatrix(*map(_arrays(device).concatenate, parts))
    xgboost.train(params, matrix, 2)
    began = time.perf_counter()
    xgboost.train(params, matrix, rounds)
    print((time.perf_counter() - began) / rounds)


if __name__ == "__main__":
    what, folder, params, rounds, *others = sys.argv[1:]
    work = {"xgboost.dask": with_dask, "round": a_round}[what]
    work(sorted(Path(folder).iterdir()), json.loads(params), int(rounds), *others)
