"""The functions for cross-validation and parameter search."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from orchestrator.api.arguments.clients import in_place_of_xgboosts
from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import Label, RunOptions, Table, dotted
from orchestrator.api.cross_validation import CrossValidation
from orchestrator.api.functions.training import requested
from orchestrator.api.search_run import SearchRun
from orchestrator.predicting.predictor import index_of
from orchestrator.records.folds import Folds
from orchestrator.tuning.cross_validation import cross_validate


@in_place_of_xgboosts("cv(X, y, params=params, rounds=100, folds=5)")
@documented
def cv(
    data: Table = None,
    label: Label = None,
    *,
    folds: int = 5,
    by: str | None = None,
    forward: str | None = None,
    gap: float | str | None = None,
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
    gap
        How long before each forward fold its training rows end, for labels that mature late: a
        span such as "3 months" for dates, and otherwise a number in the column's units.
    seed
        The seed of the random assignment of rows to folds.
    stratified
        Whether folds get equal parts of each class. By default they do, where they can.
    predictions
        Whether to compute the out-of-fold predictions.
    """
    with requested(data, label, options) as request:
        asked = Folds(folds, forward, gap, by or None, seed, stratified)
        folded = cross_validate(request, asked, predict=predictions)
    return CrossValidation(folded, request.out, index_of(request.frames.get("train")))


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
    folds: int | None = None,
    by: str | None = None,
    forward: str | None = None,
    gap: float | str | None = None,
    stratified: bool | None = None,
    refit: bool | None = None,
    **options: Unpack[RunOptions],
) -> SearchRun:
    """Find the best parameters in `space`. The trials and winner are the same on any cluster.

    The `metric` decides the winner. Here it may also be the name of one of XGBoost's.

    Parameters
    ----------
    space
        For each parameter a list of values, or a range such as `{"low": 0.01, "high": 0.3}`.
    trials
        How many trials to run. The default is 20, or the whole of a grid.
    sampler
        How Optuna chooses the parameters: "tpe" (the default), "random" or "grid".
    seed
        The sampler's seed, and that of the folds.
    batch
        How many trials are chosen at a time, and can run side by side. The default is 4.
    pruning
        Whether a trial that falls behind the median ends early.
    folds
        Score each trial by its mean over so many folds, in place of one validation set.
    by, forward, gap, stratified
        The kind of folds, as in `cv`.
    refit
        Whether to end by training on all rows, with the winner's parameters and round.
    """
    from orchestrator.tuning import search as searching

    section: dict[str, Any] = {"space": space and dict(space), "trials": trials, "sampler": sampler}
    section |= {"seed": seed, "batch": batch, "pruning": pruning, "refit": refit}
    section |= {"folds": folds, "by": by, "forward": forward, "gap": gap, "stratified": stratified}
    keywords: dict[str, Any] = dict(options)
    if isinstance(keywords.get("metric"), str):
        section["metric"] = keywords.pop("metric")
    keywords["settings"] = dotted("search", section) | dict(options.get("settings") or {})
    with requested(data, label, keywords) as request:
        return SearchRun(searching.search(request), request.out)
