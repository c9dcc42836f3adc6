"""Reading the settings back out of XGBoost's callbacks, which document only their arguments."""

from collections.abc import Callable
from dataclasses import dataclass

from xgboost.callback import EarlyStopping, EvaluationMonitor, LearningRateScheduler

from orchestrator.compat.xgboost_versions import INSTALLED

SCHEDULER_DELAY = int(INSTALLED < (3, 5))
"""The rounds until a scheduler's rate applies: before 3.5 it is set after its own round."""


@dataclass(frozen=True)
class Stopping:
    """The arguments of an `EarlyStopping`."""

    rounds: int
    min_delta: float
    data_name: str | None
    metric_name: str | None
    maximize: bool | None


def stopping_of(callback: EarlyStopping) -> Stopping:
    return Stopping(
        callback.rounds, callback._min_delta, callback.data, callback.metric_name, callback.maximize
    )


def rates_of(callback: LearningRateScheduler) -> Callable[[int], float]:
    """Return the function from a round to its rate. See `SCHEDULER_DELAY`."""
    rates: Callable[[int], float] = callback.learning_rates
    return rates


def period_of(callback: EvaluationMonitor) -> int:
    return callback.period
