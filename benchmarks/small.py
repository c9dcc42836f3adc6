"""Small fits on a running cluster, beside stock XGBoost: `python -m benchmarks.small`.

Notebooks and grid searches make hundreds of these, so what counts is our fixed cost for a run and
for a round. Each pass has another seed, which with no sampling is another run of the same work.

Stock XGBoost runs twice: with its own objective, and with gradients handed in from NumPy. A
portable run has to hand them in too, so the second shows what XGBoost charges for that alone.
One more pass finds how much of our own time is spent inside XGBoost.
"""

import argparse
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import xgboost

import orchestrator
from benchmarks.generated import dense
from benchmarks.measure import hardware, in_turns
from benchmarks.xgboost_clock import share_in_xgboost


def _regression(rows, width):
    frame = dense(rows, 0, classes=50)
    return frame.iloc[:, :width], frame["label"].astype(float)


def _squared(label, margin):
    return margin - label, np.ones_like(margin)


def _logistic(label, margin):
    mean = 1 / (1 + np.exp(-margin))
    return mean - label, mean * (1 - mean)


def _of_matrix(objective):
    return lambda margin, matrix: objective(matrix.get_label(), margin)


def fit(store):
    x, y = _regression(54_000, 6)

    def stock(seed, **more):
        return xgboost.XGBRegressor(n_estimators=200, random_state=seed, **more).fit(x, y)

    return "`Regressor.fit`, 54,000 x 6, 200 rounds", (
        lambda seed: orchestrator.Regressor(
            n_estimators=200, random_state=seed, store=f"{store}/{seed}"
        ).fit(x, y),
        stock,
        partial(stock, objective=_squared, base_score=y.mean()),
    )


def rounds(store):
    x, y = _regression(300, 6)
    quiet = {"store": store, "progress": False}

    def stock(seed, **more):
        return xgboost.train({"seed": seed}, xgboost.DMatrix(x, y), 10_000, **more)

    return "`train`, 300 x 6, 10,000 rounds", (
        lambda seed: orchestrator.train(x, y, params={"seed": seed}, rounds=10_000, **quiet),
        stock,
        partial(stock, obj=_of_matrix(_squared)),
    )


def cv(store):
    frame = dense(200_000, 0)
    x, y = frame.drop(columns="label"), frame["label"]
    params = {"objective": "binary:logistic", "eta": 0.1}
    quiet = {"store": store, "progress": False}

    def stock(seed, **more):
        return xgboost.cv(params, xgboost.DMatrix(x, y), 100, nfold=5, seed=seed, **more)

    return "Five-fold `cv`, 200,000 x 28, 100 rounds", (
        lambda seed: orchestrator.cv(
            x, y, params=params | {"seed": seed}, rounds=100, folds=5, seed=seed, **quiet
        ),
        stock,
        partial(stock, obj=_of_matrix(_logistic)),
    )


CASES = {case.__name__: case for case in (fit, rounds, cv)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    client = orchestrator.start_cluster(1)
    x, y = _regression(300, 6)
    with TemporaryDirectory() as store:  # the first fit also imports
        orchestrator.Regressor(n_estimators=2, store=store).fit(x, y)
        xgboost.XGBRegressor(n_estimators=2).fit(x, y)
    print(f"{hardware()}; medians of {options.repeats}")
    print("\n| | Seconds | Stock XGBoost | Ratio | With NumPy's gradients | Ratio | In XGBoost |")
    print("|---|" + "--:|" * 6)
    for name in options.cases:
        with TemporaryDirectory() as store:
            title, sides = CASES[name](store)
            ours, *peers = in_turns(sides, options.repeats)
            share = share_in_xgboost(client, partial(sides[0], options.repeats))
        cells = "".join(f" {peer:.2f} | {ours / peer:.2f} |" for peer in peers)
        print(f"| {title} | {ours:.2f} |{cells} {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
