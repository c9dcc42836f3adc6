"""Refusing arguments of the wrong type, where no record would check them."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.errors import InputError, quoted
from orchestrator.records.workflow import Workflow

_PLACE = (str | os.PathLike, "a path or a URL")
_BY_NAME = (Mapping, "a mapping of names to values")
_WANTED: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("params", "settings", "tags", "review"), _BY_NAME),
    **dict.fromkeys(("store", "out"), _PLACE),
    "maximize": (bool | np.bool_, "True or False"),
    "holdouts": (Mapping, "a mapping of names to tables"),
    "workflow": (Workflow | Mapping | str | os.PathLike, "a workflow, its file or a mapping"),
}


def check_shapes(options: Mapping[str, Any]) -> None:
    """Raise InputError for the first of `train`'s options that has a type that it cannot have."""
    for name, (kind, wanted) in _WANTED.items():
        if (value := options.get(name)) is None:
            continue
        if not isinstance(value, kind):
            raise InputError(f"{name} is {quoted(value)}, but it should be {wanted}.")
        if (kind, wanted) == _BY_NAME:
            for key in (key for key in value if not isinstance(key, str)):
                raise InputError(f"{name} has the key {quoted(key)}, which is not text.")
    for name, value in (options.get("tags") or {}).items():
        if not isinstance(value, str):
            raise InputError(f"The tag {quoted(name)} is {quoted(value)}, which is not text.")
