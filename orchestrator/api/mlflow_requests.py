"""Answering what MLflow gives a logged model. Logged models call `accept` and `answer` by name."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.api.predictor import Predictor
from orchestrator.compat.mlflow_insides import Request, hand_over
from orchestrator.errors import InputError, quoted
from orchestrator.tables.readers.parts import check_distinct
from orchestrator.tables.readers.requests import NAME


def accept(model: Path) -> None:
    """Have MLflow pass on the rows for the model in this folder as they were sent."""
    from mlflow.models import Model

    hand_over(Model.load(str(model)).get_input_schema())


def answer(predictor: Predictor, given: Any) -> pd.DataFrame:
    ids = predictor._raw.ids
    if isinstance(given, pd.DataFrame):
        _refuse_rounded(given, ids)
    if not isinstance(given, Request):
        return predictor.predict(_rows(given, predictor))
    rows: Any
    if given.form == "csv":
        rows = _of_csv(given.body, predictor)
    elif given.form == "dataframe_split":
        rows = _of_split(given.body)
    elif isinstance(given.body, dict | list):
        rows = given.body
    else:
        raise InputError(f"In {NAME}, {given.form} should be a list of rows.")
    predicted = predictor.predict(_rows(rows, predictor))
    for name in predicted.columns.intersection(ids):  # JSON has no NaN
        predicted[name] = predicted[name].astype(object).where(predicted[name].notna(), None)
    return predicted


def _rows(given: Any, predictor: Predictor) -> Any:
    """Return rows that have no names as the model's only column, or else as an array."""
    if not isinstance(given, list) or not given or any(isinstance(row, dict) for row in given):
        return given
    if not any(isinstance(row, list) for row in given) and len(predictor._raw.scalars) == 1:
        return {predictor._raw.scalars[0]: given}
    return np.array(given, object)


def _refuse_rounded(frame: pd.DataFrame, ids: list[str]) -> None:
    """Refuse ids that pandas may have rounded, as it does in a Parquet request with a null."""
    for name in frame.columns.intersection(ids):
        if frame[name].dtype.kind == "f" and (frame[name].abs() >= 2**53).any():
            raise InputError(
                f"In {NAME}, the ids of column {quoted(name)} have come as floats, which round "
                "them. Send them as text, or send JSON or CSV."
            )


def _of_split(body: Any) -> Any:
    rows = body.get("data") if isinstance(body, dict) else None
    if not isinstance(rows, list) or not isinstance(body.get("columns", []), list):
        raise InputError(f'In {NAME}, dataframe_split should have the lists "columns" and "data".')
    if "columns" not in body:
        return rows
    names = list(map(str, body["columns"]))
    return _records(names, [row if isinstance(row, list) else [row] for row in rows])


def _records(names: list[str], rows: list[list[Any]]) -> list[dict[str, Any]]:
    check_distinct(names, NAME)
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise InputError(f"{NAME}, row {number} has {len(row)} cell(s), not {len(names)}.")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _of_csv(text: str, predictor: Predictor) -> list[dict[str, Any]]:
    """Return each cell as text, for the encoder to read by its column's type."""
    try:
        lines = list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), strict=True))
    except csv.Error as error:
        raise InputError(f"{NAME} is not CSV: {error}.") from None
    if not lines:
        raise InputError(f"{NAME} is empty.")
    names = [name.strip() for name in lines[0]]
    rows = [line or [""] for line in lines[1:] if line or len(names) == 1]
    records = _records(names, [[cell.strip() or None for cell in row] for row in rows])
    types = predictor.manifest.provenance.types or {}
    for name in set(predictor._raw.ids).intersection(names):
        filled = [row for row in records if row[name]]
        is_text = name in types and types[name].holds == "text"
        if not is_text and all(re.fullmatch("0|-?[1-9][0-9]{0,18}", row[name]) for row in filled):
            for row in filled:
                row[name] = int(row[name])
    return records
