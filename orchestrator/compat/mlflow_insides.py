"""Keeping MLflow from converting a model's requests, and asking it for the chosen experiment.

Its server passes every request through pandas before the model sees it. That rounds 64-bit
integers beside a null, and in CSV drops leading zeros and takes Namibia's NA for missing. No
signature prevents all of this, and there is no public hook. So three of its functions are wrapped.
For any other signature than those of `hand_over`, they do as before.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

_SCHEMAS: list[Any] = []


@dataclass(frozen=True)
class Request:
    """A request to the scoring server, as it was sent."""

    form: str
    """`csv`, or the key of the JSON object, such as `dataframe_records`."""
    body: Any = field(repr=False)


def hand_over(schema: Any) -> None:
    """Let models with this input schema have their rows unconverted."""
    if schema is not None and schema not in _SCHEMAS:
        _wrap()
        _SCHEMAS.append(schema)


@cache
def _wrap() -> None:
    from mlflow import pyfunc
    from mlflow.pyfunc import scoring_server

    def csv(theirs: Callable[..., Any], csv_input: Any, schema: Any = None) -> Any:
        return Request("csv", csv_input.read()) if schema in _SCHEMAS else theirs(csv_input, schema)

    def json(theirs: Callable[..., Any], data: Any, schema: Any = None) -> Any:
        if schema in _SCHEMAS and len(data) == 1 and set(data) <= scoring_server.SUPPORTED_FORMATS:
            return Request(*next(iter(data.items())))
        return theirs(data, schema)

    def enforce(theirs: Callable[..., Any], pf_input: Any, input_schema: Any, *rest: Any) -> Any:
        is_rows = isinstance(pf_input, Request | dict | list) or getattr(pf_input, "ndim", 0) == 2
        if is_rows and input_schema in _SCHEMAS:
            return pf_input
        return theirs(pf_input, input_schema, *rest)

    for module, name, ours in (
        (scoring_server, "parse_csv_input", csv),
        (scoring_server, "infer_and_parse_data", json),
        (pyfunc, "_enforce_schema", enforce),
    ):
        if hasattr(module, name):  # without them, MLflow refuses CSV, and we refuse rounded ids
            setattr(module, name, partial(ours, getattr(module, name)))


def chosen_experiment() -> str | None:
    """Return the id of the experiment that `mlflow.set_experiment` chose in this process."""
    from mlflow.tracking import fluent

    return getattr(fluent, "_active_experiment_id", None)
