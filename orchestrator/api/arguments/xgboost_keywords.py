"""The keywords of `xgboost.train` and of XGBoost's estimators, as options of our `train`."""

from collections.abc import Collection, Mapping
from typing import Any

from orchestrator.api.arguments.shapes import check_shapes
from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.parameters import KNOWN_NAMES, canonical_name
from orchestrator.records.workflow import Data

_RENAMED = {"xgb_model": "parent", "sample_weight": "weight", "qid": "group"}
_VALIDATION = "Give one table as validation=, and others as holdouts= with their names in watch=."
_INSTEAD = {
    **dict.fromkeys(("evals", "eval_set", "eval_qid", "eval_group"), _VALIDATION),
    **dict.fromkeys(
        ("sample_weight_eval_set", "base_margin_eval_set"),
        'Give validation= as (features, {"label": y, "weight": w, "base_margin": m}).',
    ),
    **dict.fromkeys(("dtrain", "X"), "Give the table as the first argument, with no DMatrix."),
    **dict.fromkeys(
        ("obj", "fobj"), "Pass a function from (label, margin) to gradients as objective=."
    ),
    **dict.fromkeys(
        ("custom_metric", "feval"), "Pass a function from (label, prediction) to scores as metric=."
    ),
    "y": "Give it as label=.",
    "evals_result": "The run's history has each round's metrics.",
    "feature_types": "List the categories under categorical=.",
    "feature_names": "Give a data frame, whose columns have the names.",
    "nfold": "Use orchestrator.cv(..., folds=).",
}


def from_xgboost(given: Mapping[str, Any], ours: Collection[str]) -> dict[str, Any]:
    """Return the options in our own words. A keyword that has no such words names the remedy."""
    options = {name: value for name, value in given.items() if name in ours}
    pasted = {name: value for name, value in given.items() if name not in ours}
    if isinstance(options.get("objective"), str):
        pasted["objective"] = options.pop("objective")
    params = _as_mapping(options.get("params"))
    callbacks = pasted.pop("callbacks", None)
    for name, value in pasted.items():
        if name in _RENAMED:
            _set_once(options, _RENAMED[name], name, value)
        elif name in ("verbose", "verbose_eval"):
            options |= verbosity_options(value)
        elif name in KNOWN_NAMES and isinstance(params, dict):
            _set_once(params, name, name, value)
        elif name in Data.model_fields:
            options[name] = value
        else:
            hint = _INSTEAD.get(name) or suggest(name, [*ours, *KNOWN_NAMES]).lstrip()
            raise InputError(f"There is no argument {quoted(name)}. {hint}".rstrip())
    check_shapes(options := options | {"params": params})
    if callbacks is not None:
        from orchestrator.api.arguments.callbacks import with_callbacks  # it loads XGBoost

        return with_callbacks(options, callbacks)
    return options


def verbosity_options(verbose: Any) -> dict[str, Any]:
    """Return the options for XGBoost's `verbose`: a flag, or the rounds between two reports."""
    if verbose and not isinstance(verbose, bool):
        return {"progress": False, "log_every": verbose}
    return {"progress": bool(verbose)}


def _as_mapping(params: Any) -> Any:
    """Turn a list of pairs, in which `eval_metric` may recur, into a mapping."""
    if not isinstance(params, list | tuple):
        return dict(params) if isinstance(params, Mapping) else {} if params is None else params
    found: dict[str, Any] = {}
    for pair in params:
        match pair:
            case ["eval_metric", metric]:
                more = list(metric) if isinstance(metric, list | tuple) else [metric]
                found["eval_metric"] = found.get("eval_metric", []) + more
            case [str(name), value]:
                _set_once(found, name, name, value)
            case _:
                raise InputError(f"params holds {quoted(pair)}, which is not a name and a value.")
    return found


def _set_once(options: dict[str, Any], name: str, spelling: str, value: Any) -> None:
    if value is not None:
        if options.get(name) is not None and str(options[name]) != str(value):
            raise InputError(f"{spelling} sets {canonical_name(name)}, which is already set.")
        options[name] = value
