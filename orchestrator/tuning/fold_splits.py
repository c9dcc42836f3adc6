"""The `validation` section of each fold: its own rows, and those that decide its early stopping."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from orchestrator.errors import InputError, quoted
from orchestrator.ingest.bins import bin_starts
from orchestrator.ingest.ordered_splits import ordered_values
from orchestrator.ingest.splits import TooFewToStop
from orchestrator.records.cautions import cautions_of
from orchestrator.records.folds import Folds, Gap
from orchestrator.records.workflow import Validation, Workflow
from orchestrator.results.findings import across_folds, of_cautions
from orchestrator.training.pipeline import ingest_and_plan
from orchestrator.training.planning import Plan
from orchestrator.training.session import Session

Splits = list[Callable[[float | None], dict[str, Any]]]
"""Each gives a fold's keys, with that share of its training rows set aside for early stopping."""

_STOP_FRACTIONS = (0.2, 0.5, 0.8)
"""The share of a fold's training rows that decide early stopping: the first that is enough."""
_DATE_AS_NUMBER = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?(?:\.0)?")


def plan_folds(
    session: Session, workflow: Workflow, params: Mapping[str, Any], splits: Splits
) -> list[Plan]:
    """Plan each fold's run. It stops early and calibrates on training rows, and not on the fold."""
    sets_aside = workflow.early_stopping or "early_stopping" in params or workflow.calibration

    def plan(fold: int) -> Plan:
        for fraction in _STOP_FRACTIONS if sets_aside else [None]:
            split = Validation.parse(splits[fold](fraction), "The folds")
            try:
                with_split = workflow.model_copy(update={"validation": split})
                return ingest_and_plan(session, with_split, params, warn=False)
            except TooFewToStop as error:
                problem = str(error)
        raise InputError(f"Fold {fold}: {problem}")

    plans = list(map(plan, range(len(splits))))
    found = [cautions_of(each.findings["warnings"], each.findings["overlap"]) for each in plans]
    for each in across_folds(map(of_cautions, found)):
        session.cluster.notify(f"{each.headline} {each.detail}".rstrip())
    return plans


def splits_of(session: Session, folds: Folds) -> Splits:
    if folds.forward:
        return _forward_splits(session, folds.count, folds.forward, Gap.parse(folds.gap or 0))
    keys = {"by": folds.by, "seed": folds.seed, "stratified": folds.stratified}

    def keys_of(fold: int, fraction: float | None) -> dict[str, Any]:
        return {"folds": folds.count, "fold": fold, **keys, "stop_fraction": fraction}

    return [partial(keys_of, fold) for fold in range(folds.count)]


def _forward_splits(session: Session, folds: int, column: str, gap: Gap) -> Splits:
    """Cut a column's values into stretches of about equal rows. Equal values stay together."""
    ordered = Validation.parse({"column": column, "from": 0}, "forward")
    workflow = session.request.workflow.model_copy(update={"validation": ordered})
    table = session.tables.read_training(workflow, session.request.params).ingested
    type = (table.types or {}).get(column)
    is_local = bool(type and type.local)
    values, counts = ordered_values(session.cluster, session.store, table.dataset, column, is_local)
    if len(values) <= folds:
        raise InputError(
            f"{folds} forward folds need {folds + 1} distinct values, "
            f"and column {quoted(column)} has {len(values)}."
        )
    reached = np.cumsum(counts)
    starts = bin_starts(reached, folds + 1)[1:].tolist()
    trained = [values_before(values, start, gap, column) for start in starts[:folds]]
    if not trained[0]:
        raise InputError(
            f"A gap of {gap} leaves fold 0 no training rows: column {quoted(column)} begins at "
            f"{values[0]}, and that fold at {values[starts[0]]}. Use fewer folds, or a smaller gap."
        )

    def keys_of(fold: int, fraction: float | None) -> dict[str, Any]:
        start, end, before = starts[fold], starts[fold + 1], trained[fold]
        until = values[end].as_py() if end < len(values) else None
        keys = {"column": column, "from": values[start].as_py(), "until": until}
        if gap.amount:
            keys["train_through"] = values[before - 1].as_py()
        if fraction is None or before == 1:  # with one value, no training row is later than another
            return keys | {"stop_fraction": fraction}
        later = 1 - reached[: before - 1] / reached[before - 1]
        return keys | {"stop_from": values[int(abs(later - fraction).argmin()) + 1].as_py()}

    return [partial(keys_of, fold) for fold in range(folds)]


def values_before(values: pa.Array, start: int, gap: Gap, column: str) -> int:
    """Return how many of the ascending `values` lie more than `gap` before the one at `start`."""
    if not gap.amount:
        return start
    first = values[start].as_py()
    are_dates = all(_moment(values[at].as_py()) for at in (0, start))
    if are_dates != bool(gap.unit):
        holds = "dates" if are_dates else "no dates"
        remedy = 'a unit, as in "3 months"' if are_dates else "a plain number"
        raise InputError(
            f"gap is {gap}, but column {quoted(column)} holds {holds}, such as {quoted(first)}. "
            f"Give the gap {remedy}."
        )
    if gap.unit:
        span: dict[str, Any] = {f"{gap.unit}s": gap.amount}
        try:
            end = pd.Timestamp(_moment(first) or "") - pd.DateOffset(**span)
        except (ValueError, OverflowError):  # that is before any date
            return 0
        return bisect_left(values, end, hi=start, key=lambda value: _moment(value.as_py()) or end)
    if isinstance(first, str):  # such as a quarter's name, so the gap counts values
        return max(start - math.ceil(gap.amount), 0)
    last = Decimal(str(first)) - Decimal(str(gap.amount))  # as floats, 0.8 - 0.1 is above 0.7
    return bisect_left(values, last, hi=start, key=lambda value: Decimal(str(value.as_py())))


def _moment(value: object) -> datetime | None:
    """Return the time in UTC that a value spells, as 2024-03-31T12:00Z, 2024/03 or 202403 do."""
    text = str(value).replace("/", "-")
    if date := _DATE_AS_NUMBER.fullmatch(text) or re.fullmatch(r"(\d{4})-(\d\d)()", text):
        text = f"{date[1]}-{date[2]}-{date[3] or '01'}"
    with suppress(ValueError):
        if re.match(r"\d{4}-\d\d-", text):
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return None
