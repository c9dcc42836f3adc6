"""What a user would write in place of each command: `by_hand.py NAME SOURCE [MODEL [OUT]]`.

Each imports only what it needs, and uses all cores.
"""

import os
import sys

SPLITS = {"max_cat_to_onehot": 4} if os.environ.get("SAME_SPLITS") else {}
"""XGBoost 3.5 splits off one category at a time, unless it is given our default."""
PARAMS = {"objective": "binary:logistic", "eta": 0.1, "eval_metric": "auc", **SPLITS}
ROUNDS = 100
TUNING_ROUNDS = 20
SPACE = {"max_depth": [4, 6, 8], "eta": [0.1, 0.3]}


def read(source):
    import pandas as pd

    return pd.read_csv(source) if str(source).endswith(".csv") else pd.read_parquet(source)


def write(frame, out):
    (frame.to_csv if str(out).endswith(".csv") else frame.to_parquet)(out, index=False)


def categorised(frame):
    texts = frame.select_dtypes(["object", "string"]).columns
    return frame.astype(dict.fromkeys(texts, "category"))


def paired(frame):
    return categorised(frame.drop(columns="label")), frame["label"]


def _split(frame):
    import numpy as np
    import xgboost

    x, y = paired(frame)
    held = np.random.default_rng(0).random(len(frame)) < 0.2
    rows = xgboost.QuantileDMatrix(x[~held], y[~held], enable_categorical=True)
    return rows, xgboost.DMatrix(x[held], y[held], enable_categorical=True)


def _boost(rows, held, params, rounds):
    import xgboost

    return xgboost.train(params, rows, rounds, evals=[(held, "held")], verbose_eval=False)


def train(frame, model):
    _boost(*_split(frame), PARAMS, ROUNDS).save_model(model)


def train_whole(frame, model):
    """A model that has seen every category, as XGBoost refuses to predict for any other."""
    import xgboost

    rows = xgboost.QuantileDMatrix(*paired(frame), enable_categorical=True)
    xgboost.train(PARAMS, rows, ROUNDS).save_model(model)


def cv(frame):
    import xgboost

    rows = xgboost.DMatrix(*paired(frame), enable_categorical=True)
    return xgboost.cv(PARAMS, rows, TUNING_ROUNDS, nfold=5)


def search(frame):
    import optuna

    def score(trial):
        drawn = {name: trial.suggest_categorical(name, values) for name, values in SPACE.items()}
        return float(_boost(rows, held, PARAMS | drawn, TUNING_ROUNDS).eval(held).split(":")[1])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows, held = _split(frame)
    sampler = optuna.samplers.GridSampler(SPACE)
    optuna.create_study(sampler=sampler, direction="maximize").optimize(score)


def scores(frame, model):
    import xgboost

    return xgboost.Booster(model_file=model).inplace_predict(paired(frame)[0])


def contributions(frame, model):
    import xgboost

    rows = xgboost.DMatrix(paired(frame)[0], enable_categorical=True)
    return xgboost.Booster(model_file=model).predict(rows, pred_contribs=True)


def predict(frame, model, out):
    write(frame[[]].assign(prediction=scores(frame, model)), out)


def evaluate(frame, model):
    from sklearn.metrics import roc_auc_score

    return roc_auc_score(frame["label"], scores(frame, model))


def validate(frame, model):
    """The main figures of a validation: metrics, curves, and contributions on a sample."""
    from sklearn import calibration, metrics

    found = frame["label"], scores(frame, model)
    for figure in (
        metrics.roc_auc_score,
        metrics.log_loss,
        metrics.roc_curve,
        metrics.precision_recall_curve,
        calibration.calibration_curve,
    ):
        figure(*found)
    contributions(frame[:2_000], model)


def show(frame):
    return frame.describe(include="all")


def export(source, model, out):
    import zipfile

    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(source)
        archive.write(model)


def load(model):
    import xgboost

    return xgboost.Booster(model_file=model).get_score()


if __name__ == "__main__":
    name, source, *more = sys.argv[1:]
    globals()[name](source if name in ("export", "load") else read(source), *more)
