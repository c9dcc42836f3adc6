"""The `validation` section of each fold: its own rows, and those that decide its early stopping."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from orchestrator.errors import InputError, quoted
from orchestrator.ingest.bins import bin_starts
from orchestrator.ingest.ordered_splits import ordered_values
from orchestrator.records.workflow import Split, Validation
from orchestrator.training.session import Session

Splits = Callable[[int, float | None], dict[str, Any]]
"""It gives a fold's keys, with that share of its training rows set aside for early stopping."""


def drawn_splits(split: Split, folds: int, drawing: Mapping[str, Any]) -> Splits:
    keys = {"by": split.by, "seed": split.seed, "stratified": split.stratified, **drawing}
    return lambda fold, fraction: {"folds": folds, "fold": fold, **keys, "stop_fraction": fraction}


def forward_splits(session: Session, folds: int, column: str) -> Splits:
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
    starts = bin_starts(reached, folds + 1)[1:]

    def keys_of(fold: int, fraction: float | None) -> dict[str, Any]:
        start, end = starts[fold : fold + 2].tolist()
        until = values[end].as_py() if end < len(values) else None
        keys = {"column": column, "from": values[start].as_py(), "until": until}
        if fraction is None or start == 1:  # with one value, no training row is later than another
            return keys | {"stop_fraction": fraction}
        later = 1 - reached[: start - 1] / reached[start - 1]
        return keys | {"stop_from": values[int(abs(later - fraction).argmin()) + 1].as_py()}

    return keys_of
