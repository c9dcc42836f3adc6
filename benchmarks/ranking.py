"""Held-out quality of portable ranking beside stock XGBoost: `python -m benchmarks.ranking FOLDER`.

FOLDER holds the public data sets. Both sides sample rows and columns. Stock XGBoost scores both.
"""

import gzip
import statistics
import sys
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xgboost
from sklearn.datasets import load_svmlight_file

import orchestrator
from benchmarks.measure import hardware

OUR_SEEDS, SEEDS, ROUNDS = 5, 20, 40
PARAMS = {"eta": 0.1, "subsample": 0.8, "colsample_bynode": 0.8}


def read(folder, part, binary):
    """Return features, labels and queries. For MAP, a row of grade 2 or more is relevant."""
    with gzip.open(folder / "lightgbm-rank" / f"rank.{part}.gz") as file:
        features, grade = load_svmlight_file(file, n_features=301, zero_based=True)
    sizes = np.loadtxt(folder / "lightgbm-rank" / f"rank.{part}.query", dtype=int)
    return features, grade >= 2 if binary else grade, np.repeat(np.arange(len(sizes)), sizes)


def held_out(folder, params, train):
    """Return each seed's NDCG@10, or MAP@10 for `rank:map`: ours, and then stock's."""
    binary = params["objective"] == "rank:map"
    (X, y, query), (held_X, held_y, held_query) = (
        read(folder, p, binary) for p in ("train", "test")
    )
    matrix, held = xgboost.DMatrix(X, y, qid=query), xgboost.DMatrix(held_X, held_y, qid=held_query)

    def quality(booster):
        booster.feature_names = None
        booster.set_param("eval_metric", "map@10" if binary else "ndcg@10")
        return float(booster.eval(held).rpartition(":")[2])

    each = [PARAMS | params | {"seed": seed} for seed in range(SEEDS)]
    ours = (train(X, y.astype(int), group=query, params=p, rounds=ROUNDS) for p in each[:OUR_SEEDS])
    stock = (xgboost.train(given | {"nthread": 1}, matrix, ROUNDS) for given in each)
    return [quality(run.booster) for run in ours], list(map(quality, stock))


def main(folder):
    orchestrator.start_cluster(1, threads=1)
    print(f"{hardware()}. Portable and stock, {ROUNDS} rounds, over {OUR_SEEDS} and {SEEDS} seeds:")
    for name, pairs in product(("rank:ndcg", "rank:pairwise", "rank:map"), ("topk", "mean")):
        with TemporaryDirectory() as store:
            train = partial(orchestrator.train, store=store, progress=lambda _: None)
            sides = held_out(folder, {"objective": name, "lambdarank_pair_method": pairs}, train)
        cells = (f"{statistics.mean(each):.3f} ± {statistics.stdev(each):.3f}" for each in sides)
        print(f"| `{name}` | `{pairs}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
