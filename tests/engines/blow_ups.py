"""The runs that must be repaired. `python -m tests.engines.blow_ups` prints their figures."""

import tempfile

import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import log_loss, mean_gamma_deviance

from tests.engines import stock as oracle

ROWS, HELD_OUT, ROUNDS = 80_000, 200_000, 60
FEATURES = [f"x{at}" for at in range(5)]
CASES = {
    "rare positives, no damping": (
        "rare",
        {"objective": "binary:logistic", "eta": 1, "lambda": 0, "max_depth": 2, "max_bin": 31},
    ),
    "rare positives": ("rare", {"objective": "binary:logistic", "max_depth": 3, "max_bin": 31}),
    "heavy-tailed costs": ("cost", {"objective": "reg:gamma", "max_depth": 3, "max_bin": 31}),
}
"""The label column and the parameters."""


def table(rows, seed=0):
    """Standard normal features with half of the cells missing. Only the first one matters."""
    random = np.random.default_rng(seed)
    features = random.standard_normal((rows, len(FEATURES)), np.float32)
    features[random.random(features.shape) < 0.5] = np.nan
    x0 = np.nan_to_num(features[:, 0]).astype(np.float64)
    return pd.DataFrame(features, columns=FEATURES).assign(
        rare=(random.random(rows) < 1 / (1 + np.exp(9 - 3 * x0))).astype(int),
        cost=np.exp(3 * x0 + random.standard_normal(rows)),
    )


def loss(booster, held, label):
    """Log loss or gamma deviance, by scikit-learn. NaN if the predictions are of no use."""
    margin = booster.inplace_predict(held[FEATURES], predict_type="margin").astype(np.float64)
    if not (np.abs(margin) < 700).all() and label == "cost":
        return np.nan
    if label == "rare":
        return log_loss(held[label], np.exp(-np.logaddexp(0, -margin)))
    return mean_gamma_deviance(held[label], np.exp(margin))


def stock(frame, label, params):
    matrix = xgboost.QuantileDMatrix(
        frame[FEATURES], frame[label], max_bin=params["max_bin"], nthread=1
    )
    return oracle.train(params, matrix, ROUNDS)


def main():
    import orchestrator

    frame, held = table(ROWS), table(HELD_OUT, seed=1)
    print(f"XGBoost {xgboost.__version__}")
    for name, (label, params) in CASES.items():
        with tempfile.TemporaryDirectory() as store:
            run = orchestrator.train(
                frame,
                label,
                features=FEATURES,
                params=params,
                rounds=ROUNDS,
                store=store,
                progress=lambda _: None,
            )
        boosters = {
            "stock": stock(frame, label, params),
            "stock with max_delta_step=1": stock(frame, label, params | {"max_delta_step": 1}),
            "repaired": run.booster,
        }
        losses = [f"{kind} {loss(booster, held, label):.4g}" for kind, booster in boosters.items()]
        retakes = {repair.round: repair.retakes for repair in run.manifest.result.repairs}
        print(f"{name}: {', '.join(losses)}; halvings by round {retakes}")


if __name__ == "__main__":
    main()
