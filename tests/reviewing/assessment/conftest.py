from functools import cache

import numpy as np
import pandas as pd
import pytest

import orchestrator
from tests.generated import FEATURES, table

TASKS = {
    "binary": {"label": "yes", "weight": "weight", "params": {"objective": "binary:logistic"}},
    "plain": {"label": "yes", "params": {"objective": "binary:logistic", "eval_metric": "ks"}},
    "classes": {"label": "kind", "weight": "weight"},
    "values": {"label": "value", "weight": "weight"},
    "exposure": {"label": "count", "exposure": "years", "params": {"objective": "count:poisson"}},
    "quantiles": {
        "label": "value",
        "params": {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]},
    },
    "ranking": {"label": "grade", "group": "query", "params": {"objective": "rank:ndcg"}},
    "survival": {"label": ["lower", "upper"], "params": {"objective": "survival:aft"}},
    "labels": {"label": ["yes", "flag"], "params": {"objective": "binary:logistic"}},
}


def dated(frame):
    days = np.random.default_rng(len(frame)).integers(0, 200, len(frame))
    return frame.assign(day=pd.Timestamp("2024-01-15") + pd.to_timedelta(days, "D"))


@pytest.fixture(scope="package")
def frame():
    return dated(table())


@pytest.fixture(scope="package")
def later():
    """Rows in which `x` has moved, and a tree has come that training never saw."""
    found = dated(table(3000, seed=5))
    return found.assign(x=found.x + 0.5, tree=found.tree.replace("ash", "elm"))


@pytest.fixture(scope="package")
def trained(client, frame, later, tmp_path_factory):
    """The run of one of `TASKS`, with a validation set and the holdout `later`."""
    store = tmp_path_factory.mktemp("store")

    @cache
    def run_of(task):
        given = dict(TASKS[task])
        return orchestrator.train(
            frame,
            features=[name for name in FEATURES if task != "labels" or name != "flag"],
            keep=["month", "day"],
            validation=0.3,
            holdouts={"later": later},
            params={"max_depth": 3} | given.pop("params", {}),
            rounds=6,
            client=client,
            workers=1,
            store=store,
            progress=False,
            **given,
        )

    return run_of


@pytest.fixture(scope="package")
def assessed(client, trained):
    """A task's assessment on one rank, and its rows with the run's own predictions."""

    @cache
    def of(task):
        run = trained(task)
        found = orchestrator.validate(
            run, by=["tree", "month", "day", "x"], client=client, workers=1
        )
        rows = run.rows(predictions=True)
        return found, rows.astype(dict.fromkeys(rows.select_dtypes("float32"), float))

    return of
