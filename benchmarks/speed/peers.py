"""Each peer as its users would run it: `peers.py NAME FOLDER PARAMS ROUNDS MODEL`.

A peer imports only what it needs, and uses all cores.
"""

import json
import os
import sys
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
_TEXT = ["object", "string", "category"]


def _is_sparse(folder):
    return any(folder.glob("*.libsvm"))


def _read_sparse(file):
    import numpy as np
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(str(file), n_features=21_692, dtype=np.float32, zero_based=True)


def _read(folder):
    if _is_sparse(folder):
        import numpy as np
        import scipy.sparse

        features, labels = zip(*map(_read_sparse, sorted(folder.iterdir())), strict=True)
        return scipy.sparse.vstack(features), np.concatenate(labels)
    import pandas as pd

    frame = pd.read_parquet(folder)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(_TEXT), "category"))
    return frame, frame.pop("label")


def dask_matrix(client, folder):
    import dask.array
    import dask.dataframe
    import xgboost.dask

    if _is_sparse(folder):
        import numpy as np
        import scipy.sparse

        features, labels = [], []
        for part in client.map(_read_sparse, sorted(folder.iterdir())):
            rows, width = client.submit(lambda pair: pair[0].shape, part).result()
            matrix, column = (client.submit(lambda pair, at: pair[at], part, at) for at in (0, 1))
            empty = scipy.sparse.csr_matrix((0, 0), dtype=np.float32)
            features.append(dask.array.from_delayed(matrix, (rows, width), meta=empty))
            labels.append(dask.array.from_delayed(column, (rows,), np.float64))
        features, labels = dask.array.concatenate(features), dask.array.concatenate(labels)
    else:
        frame = dask.dataframe.read_parquet(folder).persist()
        if len(frame.select_dtypes(_TEXT).columns):
            frame = frame.categorize().persist()
        features, labels = frame.drop(columns="label"), frame["label"]
    return xgboost.dask.DaskQuantileDMatrix(client, features, labels, enable_categorical=True)


def local_client():
    """One worker with all cores, which is xgboost.dask's fastest layout on one machine."""
    from distributed import Client

    return Client(n_workers=1, threads_per_worker=CORES, host="127.0.0.1", dashboard_address=None)


def with_dask(folder, params, rounds, model):
    import xgboost.dask

    with local_client() as client:
        trained = xgboost.dask.train(client, params, dask_matrix(client, folder), rounds)
        trained["booster"].save_model(model)


def with_xgboost(folder, params, rounds, model):
    import xgboost

    matrix = xgboost.QuantileDMatrix(*_read(folder), enable_categorical=True)
    xgboost.train(params, matrix, rounds).save_model(model)


def with_lightgbm(folder, params, rounds, model):
    import lightgbm

    theirs = {
        "objective": "multiclass" if "num_class" in params else "binary",
        "num_class": params.get("num_class", 1),
        "max_depth": params["max_depth"],
        "num_leaves": 2 ** params["max_depth"],
        "learning_rate": params["eta"],
        "lambda_l2": 1,
        "min_sum_hessian_in_leaf": 1,
        "min_data_in_leaf": 1,
        "deterministic": True,
        "force_row_wise": True,
        "num_threads": CORES,
        "verbosity": -1,
    }
    lightgbm.train(theirs, lightgbm.Dataset(*_read(folder)), rounds).save_model(model)


PEERS = {"xgboost.dask": with_dask, "XGBoost": with_xgboost, "LightGBM": with_lightgbm}

if __name__ == "__main__":
    name, folder, params, rounds, model = sys.argv[1:]
    PEERS[name](Path(folder), json.loads(params), int(rounds), model)
