"""Whether rounds with `exposure` stay linear: `python -m benchmarks.offsets`.

Four times the rounds should take about four times as long. The peer is stock XGBoost.
"""

import argparse
import statistics
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import xgboost

import orchestrator
from benchmarks.generated import dense
from benchmarks.guard_cost import training_seconds
from benchmarks.measure import hardware

PARAMS = {"objective": "count:poisson", "max_depth": 4, "eta": 0.02}
ROUNDS = (300, 1_200)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    features = dense(options.rows, 0, width=12).drop(columns="label")
    years = random.uniform(0.1, 2, options.rows)
    claims = random.poisson(years * np.exp(features["x0"] * features["x1"] / 4))

    def ours(guarantee, rounds):
        with TemporaryDirectory() as store:
            given = {"params": PARAMS, "rounds": rounds, "guarantee": guarantee, "store": store}
            train = partial(orchestrator.train, features, claims, exposure=years, **given)
            return training_seconds(train)[0]

    def stock(rounds):
        began = time.perf_counter()
        matrix = xgboost.QuantileDMatrix(features, claims, base_margin=np.log(years))
        xgboost.train(PARAMS | {"nthread": 1}, matrix, rounds)
        return time.perf_counter() - began

    orchestrator.start_cluster(1, threads=1)
    print(f"{options.rows:,} x 12, one thread; {hardware()}")
    sides = {name: partial(ours, name) for name in ("portable", "pinned")} | {"stock": stock}
    for name, seconds in sides.items():
        seconds(5)  # the first run also imports
        passes = [list(map(seconds, ROUNDS)) for _ in range(options.repeats)]
        few, many = map(statistics.median, zip(*passes, strict=True))
        print(f"{name:9} {few:6.2f} s and {many:6.2f} s: {many / few:.1f} times")


if __name__ == "__main__":
    main()
