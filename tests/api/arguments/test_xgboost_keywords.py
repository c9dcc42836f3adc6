"""XGBoost's keywords work or name ours, and an argument of the wrong shape gives our own error."""

from contextlib import suppress

import numpy as np
import pytest
from xgboost.callback import EarlyStopping, LearningRateScheduler, TrainingCheckPoint

import orchestrator
from orchestrator import InputError
from orchestrator.api.arguments.options import RunOptions
from orchestrator.api.functions.training import requested
from orchestrator.compat.xgboost_callbacks import SCHEDULER_DELAY
from tests.generated import table

X, Y = np.arange(40.0).reshape(20, 2), np.arange(20.0)


def test_keywords_and_pairs_give_the_run_of_params(train):
    frame = table(300)
    X, y, weight = frame[["x", "skewed"]], frame["count"], frame["weight"]
    params = {"objective": "count:poisson", "max_depth": 2, "eval_metric": ["mae", "rmse"]}
    plain = train(X, y, params=params, rounds=3, weight=weight)
    pairs = [("max_depth", 2), ("eval_metric", "mae"), ("eval_metric", "rmse")]
    pasted = train(
        X, y, params=pairs, n_estimators=3, objective="count:poisson", sample_weight=weight
    )
    assert pasted.manifest.result.run == plain.manifest.result.run


class Own(EarlyStopping): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evals": []}, "Give one table as validation="),
        ({"obj": len}, "as objective="),
        ({"n_estimator": 3}, 'Did you mean "n_estimators"'),
        ({"max_depth": 2, "params": {"max_depth": 3}}, "already set"),
        ({"params": [("eta", 1, 2)]}, "not a name and a value"),
        ({"watch": ["later"]}, "not one of the holdouts"),
        ({"callbacks": [TrainingCheckPoint(".")]}, "Checkpoints go into the store"),
        ({"callbacks": [Own(rounds=1)]}, "progress="),
        ({"callbacks": [LearningRateScheduler([0.1])]}, "no rate for round 1"),
        ({"callbacks": [EarlyStopping(rounds=1, maximize=True)]}, "would keep the worst"),
        ({"callbacks": [EarlyStopping(rounds=1, data_name="train")]}, "only the validation"),
        ({"callbacks": [EarlyStopping(rounds=1)], "holdouts": 5}, "should be a mapping"),
        ({"callbacks": [LearningRateScheduler([0.1])], "workflow": {}, "rounds": 2}, "and eta="),
    ],
)
def test_what_cannot_work_names_the_remedy(options, message, train):
    with pytest.raises(InputError, match=message):
        train(X, Y, **options)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [{"rounds": np.int64(150), "eta": 0.5}, {"settings": {"rounds": 150, "params.eta": 0.5}}],
)
def test_a_scheduler_is_asked_for_every_round_however_they_are_given(options, tmp_path):
    rates = [1 / (2 + round) for round in range(150)]
    scheduler = LearningRateScheduler(rates[SCHEDULER_DELAY:])
    fixed = {"callbacks": [scheduler], "store": tmp_path, "progress": False}
    with requested(X, Y, options | fixed) as request:
        assert request.workflow.eta_schedule == rates


WRONG = [7, -1.5, "text", [], [1, [2]], {1: 2}, {"a": object()}, object(), np.ones((2, 3, 2)), len]


@pytest.mark.parametrize("name", [*RunOptions.__annotations__, "data", "label", "callbacks"])
def test_no_wrong_shape_raises_pythons_own_errors(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in WRONG:
        options = {"data": X, "label": Y, "progress": False, name: value}
        data, label = options.pop("data"), options.pop("label")
        with suppress(InputError), requested(data, label, options) as request:
            assert isinstance(request.workflow, orchestrator.Workflow)
