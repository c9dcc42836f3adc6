"""The functions and the estimators, within one process that has imported everything."""

from functools import cache

import numpy as np
import xgboost
from sklearn.model_selection import GridSearchCV

import orchestrator
from benchmarks.generated import dense
from benchmarks.ratios import by_hand
from benchmarks.ratios.commands import PANDAS, SKLEARN
from benchmarks.ratios.pairs import Pair

ESTIMATOR = "`XGBClassifier`"


def _estimators(table):
    """Functions that make ours and XGBoost's."""
    return (
        lambda: orchestrator.Classifier(store=table.new()),
        lambda: xgboost.XGBClassifier(enable_categorical=True, **by_hand.SPLITS),
    )


def _both(table, title, call, target=None):
    ours, theirs = _estimators(table)
    return Pair(title, ESTIMATOR, lambda: call(ours), lambda: call(theirs), target)


def functions(table):
    frame, few = table.frame, table.frame[:5_000]
    run = cache(lambda: orchestrator.load(table.run))
    yield Pair(
        "`train`, from a frame",
        PANDAS,
        lambda: orchestrator.train(frame, "label", validation=0.2, **table.settings()),
        lambda: by_hand.train(frame, table.new(".ubj")),
        0.9,
    )
    yield Pair(
        "`cv`",
        "`xgboost.cv`",
        lambda: orchestrator.cv(frame, "label", **table.settings(by_hand.TUNING_ROUNDS)),
        lambda: by_hand.cv(frame),
    )
    yield Pair(
        "`Run.predict`",
        PANDAS,
        lambda: run().predict(frame),
        lambda: by_hand.scores(frame, table.model),
    )
    yield Pair(
        "`Run.predict`, contributions of 5,000 rows",
        PANDAS,
        lambda: run().predict(few, output="contributions"),
        lambda: by_hand.contributions(few, table.model),
    )
    yield Pair(
        "`Run.evaluate`, AUC",
        SKLEARN,
        lambda: run().evaluate(frame, metrics=["auc"]),
        lambda: by_hand.evaluate(frame, table.model),
        1,
    )


def estimators(table):
    x, y = by_hand.paired(table.frame)
    numbers = x.select_dtypes("number").to_numpy(np.float32)

    def search(make):
        GridSearchCV(make(), {"max_depth": [3, 6]}, cv=3).fit(x[:20_000], y[:20_000])

    @cache
    def fitted(make, of_array):
        return make().fit((numbers if of_array else x)[:20_000], y[:20_000])

    def predicting(title, rows, target):
        of_array = isinstance(rows, np.ndarray)
        return _both(table, title, lambda make: fitted(make, of_array).predict(rows), target)

    yield _both(table, "`fit`", lambda make: make().fit(x, y))
    yield _both(table, "`fit`, 1,000 rows", lambda make: make().fit(x[:1_000], y[:1_000]), 1.8)
    yield _both(table, "`GridSearchCV`, 20,000 rows", search, 1.8)
    yield predicting("`predict`, one row of an array", numbers[:1], 2)
    yield predicting("`predict`, one row of a frame", x[:1], 1)
    yield predicting("`predict`, an array", numbers, 1.1)
    yield predicting("`predict`, a frame", x, 1.1)

    row, make = x[:1], _estimators(table)[1]
    (record,) = row.to_dict("records")
    served = cache(lambda: orchestrator.Predictor(table.run))
    yield Pair(
        "`Predictor.predict`, one dict",
        ESTIMATOR,
        lambda: served().predict(record),
        lambda: fitted(make, False).predict_proba(row),
    )


def wide(table):
    """A table with a row for each fifty of `table`'s, but at least 1,000."""
    rows, params = max(len(table.frame) // 50, 1_000), {"objective": "binary:logistic"}
    frame = cache(lambda: dense(rows, 0, width=2_000))
    yield Pair(
        f"`train`, {rows:,} x 2,000, 10 rounds",
        "XGBoost",
        lambda: orchestrator.train(frame(), "label", **table.settings(10) | {"params": params}),
        lambda: xgboost.train(params, xgboost.QuantileDMatrix(*by_hand.paired(frame())), 10),
        1.1,
    )


def pairs(table):
    for group in (functions, estimators, wide):
        yield from group(table)
