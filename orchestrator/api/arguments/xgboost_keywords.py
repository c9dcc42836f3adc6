"""Checking the keywords of `train`, and translating those that come from XGBoost's interfaces."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from orchestrator.errors import InputError, UnknownArgument, quoted, refuse_unknown
from orchestrator.records.parameters import KNOWN_NAMES, canonical_name
from orchestrator.records.workflow import Data, Workflow

F = TypeVar("F", bound=Callable[..., Any])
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
_BY_NAME = ("params", "settings", "tags", "review")
_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(_BY_NAME, (Mapping, "a mapping of names to values")),
    **dict.fromkeys(("store", "out"), (str | os.PathLike, "a path or a URL")),
    "maximize": (bool | np.bool_, "True or False"),
    "holdouts": (Mapping, "a mapping of names to tables"),
    "workflow": (Workflow | Mapping | str | os.PathLike, "a workflow, its file or a mapping"),
}


def taking_xgboosts_keywords(function: F) -> F:
    """Have a function refuse a keyword that is neither its own nor one for `from_xgboost`."""
    theirs = {*KNOWN_NAMES, *_RENAMED, *Data.model_fields, "callbacks", "verbose", "verbose_eval"}
    known, owner = theirs.union(inspect.signature(function).parameters), function.__name__

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in filter(_INSTEAD.get, keywords):
            raise UnknownArgument(f"{owner} has no argument {quoted(name)}. {_INSTEAD[name]}")
        refuse_unknown(keywords, known, owner)
        return function(*arguments, **keywords)

    return cast(F, checked)


def from_xgboost(keywords: Mapping[str, Any], ours: Collection[str]) -> dict[str, Any]:
    """Return the options in our own words."""
    options = {name: value for name, value in keywords.items() if name in ours}
    pasted = {name: value for name, value in keywords.items() if name not in ours}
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
        else:
            options[name] = value
    options["params"] = params
    _check_types(options)
    if callbacks is not None:
        # Imported here, because it loads XGBoost.
        from orchestrator.api.arguments.xgboost_callbacks import with_callbacks

        return with_callbacks(options, callbacks)
    return options


def _check_types(options: Mapping[str, Any]) -> None:
    """Refuse an option of the wrong type, where no record would check it."""
    for name, (kind, description) in _TYPES.items():
        value = options.get(name)
        if value is None:
            continue
        if not isinstance(value, kind):
            raise InputError(f"{name} is {quoted(value)}, but it should be {description}.")
        for key in value if name in _BY_NAME else ():
            if not isinstance(key, str):
                raise InputError(f"{name} has the key {quoted(key)}, which is not text.")
    for name, value in (options.get("tags") or {}).items():
        if not isinstance(value, str):
            raise InputError(f"The tag {quoted(name)} is {quoted(value)}, which is not text.")


def verbosity_options(verbose: Any) -> dict[str, Any]:
    """Return the options for XGBoost's `verbose`: a flag, or the rounds between two reports."""
    if verbose and not isinstance(verbose, bool):
        return {"progress": False, "log_every": verbose}
    return {"progress": bool(verbose)}


def _as_mapping(params: Any) -> Any:
    """Turn a list of pairs, in which `eval_metric` may recur, into a mapping."""
    if params is None:
        return {}
    if not isinstance(params, list | tuple):
        return dict(params) if isinstance(params, Mapping) else params
    mapping: dict[str, Any] = {}
    for pair in params:
        match pair:
            case ["eval_metric", metric]:
                more = list(metric) if isinstance(metric, list | tuple) else [metric]
                mapping["eval_metric"] = mapping.get("eval_metric", []) + more
            case [str(name), value]:
                _set_once(mapping, name, name, value)
            case _:
                raise InputError(f"params holds {quoted(pair)}, which is not a name and a value.")
    return mapping


def _set_once(options: dict[str, Any], name: str, spelling: str, value: Any) -> None:
    if value is not None:
        if options.get(name) is not None and str(options[name]) != str(value):
            raise InputError(f"{spelling} sets {canonical_name(name)}, which is already set.")
        options[name] = value
