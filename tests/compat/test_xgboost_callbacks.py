import json

import numpy as np
import pytest
import xgboost
from xgboost.callback import EarlyStopping, EvaluationMonitor, LearningRateScheduler

from orchestrator.compat.xgboost_callbacks import (
    SCHEDULER_DELAY,
    Stopping,
    period_of,
    rates_of,
    stopping_of,
)

pytestmark = pytest.mark.contract


def test_the_callbacks_keep_their_arguments_where_we_read_them():
    stop = EarlyStopping(rounds=3, min_delta=0.5, data_name="a", metric_name="b", maximize=True)
    assert stopping_of(stop) == Stopping(3, 0.5, "a", "b", True)
    assert rates_of(LearningRateScheduler([0.5, 0.25]))(1) == 0.25
    assert period_of(EvaluationMonitor(period=7)) == 7


def test_a_scheduled_rate_applies_a_round_late_before_3_5():
    rows = xgboost.DMatrix(np.zeros((1, 1)), [1.0])
    params = {"eta": 0.5, "lambda": 0, "base_score": 0, "nthread": 1}
    booster = xgboost.train(params, rows, 2, callbacks=[LearningRateScheduler([0.25, 1.0])])
    leaves = [json.loads(tree)["leaf"] for tree in booster.get_dump(dump_format="json")]
    assert leaves == ([0.5, 0.25 * 0.5] if SCHEDULER_DELAY else [0.25, 1.0 * 0.75])
