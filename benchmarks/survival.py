"""Held-out loss on the veterans data beside stock XGBoost: `python -m benchmarks.survival FOLDER`.

FOLDER holds the public data sets. Stock's AFT starts at 0.5 whatever the times are, so it is also
trained from the portable run's intercept. XGBoost computes the loss of all three.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xgboost

import orchestrator
from benchmarks.measure import hardware

KINDS = ("cox", "normal", "logistic", "extreme")
PARAMS = {"eta": 0.1, "max_depth": 2, "subsample": 0.8, "colsample_bynode": 0.8}
ROUNDS, SEEDS = 40, 20


def held_out_losses(folder, kind, train, seeds=SEEDS):
    """Return the losses of `seeds` portable runs, of stock, and of stock from their intercept."""
    frame = pd.read_csv(folder / "veterans" / "veterans_lung_cancer.csv")
    lower, upper, *features = frame
    frame["time"] = frame[lower].where(np.isfinite(frame[upper]), -frame[lower])
    held, rest = frame[frame.index % 3 == 0], frame[frame.index % 3 > 0]
    label, params = "time", PARAMS | {"objective": "survival:cox"}
    if kind != "cox":
        label = [lower, upper]
        params |= {"objective": "survival:aft", "aft_loss_distribution": kind}

    def matrix(rows):
        bounds = {"label_lower_bound": rows[lower], "label_upper_bound": rows[upper]}
        return xgboost.DMatrix(rows[features], rows["time"], nthread=1, **bounds)

    def loss(booster):
        booster.set_param(params | {"nthread": 1})  # a loaded model's metric has no distribution
        return float(booster.eval(matrix(held)).split(":")[1])

    def stock(**start):
        each = (params | {"seed": seed, "nthread": 1} | start for seed in range(SEEDS))
        return [loss(xgboost.train(given, matrix(rest), ROUNDS)) for given in each]

    runs = [
        train(rest, label, features=features, rounds=ROUNDS, params=params | {"seed": seed})
        for seed in range(seeds)
    ]
    (intercept,) = runs[0].manifest.result.model.base_score
    return [loss(run.booster) for run in runs], stock(), stock(base_score=intercept)


def main(folder):
    orchestrator.start_cluster(1, threads=1)
    print(f"{hardware()}. Portable, stock, and stock from the same intercept:")
    with TemporaryDirectory() as store:
        train = partial(orchestrator.train, store=store, progress=lambda _: None)
        for kind in KINDS:
            sides = held_out_losses(folder, kind, train)
            cells = (f"{np.mean(side):.3f} ± {np.std(side, ddof=1):.3f}" for side in sides)
            print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
