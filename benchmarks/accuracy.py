"""Held-out loss of portable runs beside stock XGBoost: `python -m benchmarks.accuracy FOLDER`.

FOLDER holds the public data sets. Each side has its own defaults, and samples rows and columns.
"""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import xgboost
from sklearn import metrics

import orchestrator
from benchmarks.measure import hardware
from tests.engines import public_data

SEEDS, ROUNDS = range(5), (40, 200)
CASES = [
    ("california-housing", "reg:squarederror", metrics.root_mean_squared_error),
    ("wine-quality", "reg:squarederror", metrics.root_mean_squared_error),
    ("wine-quality", "reg:pseudohubererror", metrics.mean_absolute_error),
    ("bank-marketing", "binary:logistic", metrics.log_loss),
    ("covertype", "multi:softprob", metrics.log_loss),
    ("bike-sharing", "count:poisson", metrics.mean_poisson_deviance),
    ("bike-sharing", "reg:tweedie", lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.5)),
    ("california-housing", "reg:gamma", metrics.mean_gamma_deviance),
]


def compare(frame, objective, loss):
    params = {"objective": objective, "subsample": 0.8, "colsample_bynode": 0.8}
    if objective.startswith(("binary", "multi")):
        frame = frame.assign(y=frame["y"].factorize(sort=True)[0])
        params |= {"num_class": frame["y"].nunique()} if "multi" in objective else {}
    frame, held = public_data.split(frame)
    matrix = xgboost.DMatrix(frame.drop(columns="y"), frame["y"], enable_categorical=True)
    sides = {"portable": [], "stock": []}
    for seed in SEEDS:
        given = params | {"seed": seed}
        sides["stock"].append(xgboost.train(given, matrix, ROUNDS[-1]))
        with TemporaryDirectory() as store:
            options = {"rounds": ROUNDS[-1], "store": store, "progress": lambda _: None}
            sides["portable"].append(
                orchestrator.train(frame, "y", params=given, **options).booster
            )
    for rounds in ROUNDS:
        for boosters in sides.values():
            predicted = [b[:rounds].inplace_predict(held.drop(columns="y")) for b in boosters]
            losses = [loss(held["y"], values) for values in predicted]
            yield f"{statistics.mean(losses):.4g} ± {statistics.stdev(losses):.2g}"


def main(folder):
    orchestrator.start_cluster(1)
    print(f"{hardware()}. Portable and stock, after {' and '.join(map(str, ROUNDS))} rounds:")
    for name, objective, loss in CASES:
        cells = compare(public_data.read(folder, name), objective, loss)
        print(f"| {name} | `{objective}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
