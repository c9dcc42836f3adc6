"""XGBoost's own callbacks, as settings that a manifest can record. No callback is ever run."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from xgboost.callback import EarlyStopping, EvaluationMonitor, LearningRateScheduler

from orchestrator.compat.xgboost_callbacks import (
    SCHEDULER_DELAY,
    Stopping,
    period_of,
    rates_of,
    stopping_of,
)
from orchestrator.errors import InputError, first_line, quoted
from orchestrator.records.objectives import OBJECTIVES, is_maximised, metric_family
from orchestrator.records.parameters import GENERAL, canonical_name, normalise
from orchestrator.records.recipe import DEFAULT_ROUNDS

_ALTERNATIVES = {
    "TrainingCheckPoint": "Checkpoints go into the store unasked, and the same call resumes from "
    "them. For the model after k rounds, predict with iteration_range=(0, k)."
}
_ALTERNATIVE = (
    "To follow the rounds, pass a function as progress= to train, or read the history afterwards. "
    "To steer them, use early_stopping, min_delta, eta_schedule or a metric of your own."
)


def stopping_set(callbacks: Any) -> str | None:
    """Return the name of the evaluation set that an `EarlyStopping` among these asks for."""
    stops = [stopping_of(item) for item in _listed(callbacks) if type(item) is EarlyStopping]
    return stops[0].data_name if stops else None


def with_callbacks(options: Mapping[str, Any], callbacks: Any) -> dict[str, Any]:
    """Return `train`'s options with the settings that these callbacks stand for."""
    options = dict(options)
    seen = set()
    for callback in _listed(callbacks):
        # A subclass may do anything, so only the classes themselves will do.
        kind = type(callback)
        if kind in seen:
            raise InputError(f"callbacks has {kind.__name__} twice. Keep one of them.")
        seen.add(kind)
        if kind is EarlyStopping:
            options |= _stopping(stopping_of(callback), options)
        elif kind is LearningRateScheduler:
            options["eta_schedule"] = _schedule(callback, options)
        elif kind is EvaluationMonitor:
            options["log_every"] = period_of(callback)
        else:
            raise InputError(
                f"The callback {quoted(kind.__name__)} cannot be recorded, so its run would not "
                f"replay. {_ALTERNATIVES.get(kind.__name__, _ALTERNATIVE)}"
            )
    return options


def _listed(callbacks: Any) -> list[Any]:
    return list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]


def _params(options: Mapping[str, Any]) -> dict[str, Any]:
    params = options["params"]
    return normalise(params, lambda _: None) if isinstance(params, Mapping) else {}


def _schedule(callback: LearningRateScheduler, options: Mapping[str, Any]) -> list[float]:
    """Return each round's rate, as the installed XGBoost would apply them."""
    settings = options.get("settings") or {}
    rate = rates_of(callback)
    dotted = {k.removeprefix("params."): v for k, v in settings.items() if k.startswith("params.")}
    overrides = {k: v for k, v in dotted.items() if canonical_name(k) in ("eta", "rounds")}
    params = _params(options) | _params({"params": overrides})
    rounds = settings.get("rounds", options.get("rounds"))
    rounds = params.get("rounds") if rounds is None else rounds
    if options.get("workflow") is not None and (rounds is None or "eta" not in params):
        raise InputError("With a workflow, LearningRateScheduler needs rounds= and eta= beside it.")
    rates = [params.get("eta", GENERAL["eta"].default)] * SCHEDULER_DELAY
    total = int(rounds) if isinstance(rounds, Integral) else DEFAULT_ROUNDS
    for round in range(total - SCHEDULER_DELAY):
        try:
            rates.append(float(rate(round)))
        except Exception as error:  # the function is the user's
            raise InputError(
                f"LearningRateScheduler has no rate for round {round}: {first_line(error)}."
            ) from None
    return rates


def _stopping(stop: Stopping, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for early stopping. The metric that decides it is moved to the end."""
    changes: dict[str, Any] = {"early_stopping": stop.rounds, "min_delta": stop.min_delta or None}
    if options.get("early_stopping") not in (None, stop.rounds):
        raise InputError("early_stopping and the EarlyStopping callback disagree. Keep one.")
    if stop.data_name in (options.get("holdouts") or ()) or stop.data_name == "train":
        raise InputError(
            f"EarlyStopping watches {quoted(stop.data_name)}, but only the validation rows can "
            "stop a run."
        )
    if options.get("metric"):
        if stop.metric_name not in (None, getattr(options["metric"], "__name__", None)):
            raise InputError("With a metric of your own, that one decides early stopping.")
        return changes | ({} if stop.maximize is None else {"maximize": stop.maximize})
    params = _params(options)
    default = OBJECTIVES[params["objective"]].metric if "objective" in params else None
    metrics = params.get("eval_metric") or ([default] if default else [])
    name = stop.metric_name or next(reversed(metrics), None)
    if stop.metric_name:
        if metrics and name not in metrics and metric_family(stop.metric_name) not in metrics:
            raise InputError(
                f"EarlyStopping watches {quoted(name)}, but the metrics are {', '.join(metrics)}."
            )
        listed = [metric for metric in params.get("eval_metric", ()) if metric != name]
        changes["params"] = {**options["params"], "eval_metric": [*listed, name]}
    if stop.maximize is not None and stop.maximize != is_maximised(name or "rmse"):
        raise InputError(
            f"EarlyStopping has maximize={stop.maximize}, which would keep the worst "
            f"{name or 'loss'}. Leave it out: it follows from the metric."
        )
    return changes
