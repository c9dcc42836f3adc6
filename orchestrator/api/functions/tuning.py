"""Cross-validation and search, as functions."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

import pandas as pd

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import Label, Table
from orchestrator.api.arguments.requests import RunOptions, requested
from orchestrator.api.cross_validation import CrossValidation
from orchestrator.api.search_run import SearchRun
from orchestrator.runs.tuning.cross_validation import Folding, cross_validate
from orchestrator.tables.readers.frames import Joined


@documented
def cv(
    data: Table = None,
    label: Label = None,
    *,
    folds: int = 5,
    by: str | None = None,
    forward: str | None = None,
    seed: int | None = None,
    stratified: bool | None = None,
    predictions: bool = True,
    **options: Unpack[RunOptions],
) -> CrossValidation:
    """Train a run for each fold, and predict each row with the run that did not see it.

    Parameters
    ----------
    folds
        How many folds.
    by
        A column whose equal values stay in one fold, as groups do.
    forward
        A column to order by. Each fold trains on earlier values and is scored on the next ones.
    seed
        The seed of the draw.
    stratified
        Whether folds get equal parts of each class. By default they do, where they can.
    predictions
        Whether to compute the out-of-fold predictions.
    """
    with requested(data, label, options) as request:
        folding = Folding(folds, by, forward, seed, stratified)
        folded = cross_validate(request, folding, predict=predictions)
    frame = request.frames.get("train")
    frame = frame.features if isinstance(frame, Joined) else frame
    return CrossValidation(
        folded, request.out, frame.index if isinstance(frame, pd.DataFrame) else None
    )


@documented
def search(
    data: Table = None,
    label: Label = None,
    *,
    space: Mapping[str, Any] | None = None,
    trials: int | None = None,
    sampler: Literal["tpe", "random", "grid"] | None = None,
    seed: int | None = None,
    batch: int | None = None,
    pruning: bool | None = None,
    **options: Unpack[RunOptions],
) -> SearchRun:
    """Try parameters from `space`. The trials and the winner are the same on any cluster.

    The `metric` decides the winner. Here it may also be the name of one of XGBoost's.

    Parameters
    ----------
    space
        For each parameter a list of values, or a range such as `{"low": 0.01, "high": 0.3}`.
    trials
        How many trials to run.
    sampler
        "tpe", "random" or "grid".
    seed
        The sampler's seed.
    batch
        How many trials are chosen at a time, and can run side by side.
    pruning
        Whether a trial that falls behind the median ends early.
    """
    from orchestrator.runs.tuning import search as searching

    section: dict[str, Any] = {"space": space and dict(space), "trials": trials, "sampler": sampler}
    section |= {"seed": seed, "batch": batch, "pruning": pruning}
    given: dict[str, Any] = dict(options)
    if isinstance(given.get("metric"), str):
        section["metric"] = given.pop("metric")
    keys = {f"search.{key}": value for key, value in section.items() if value is not None}
    given["settings"] = keys | dict(options.get("settings") or {})
    with requested(data, label, given) as request:
        searched = searching.search(request)
    return SearchRun(searched, request.out)
