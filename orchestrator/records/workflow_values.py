"""Checking the values of a workflow, and converting them to what YAML and JSON can hold."""

import json
import math
import os
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def builtin(value: Any) -> Any:
    """Convert dates, paths and NumPy values to types that YAML and JSON can hold."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict):
        return {key: builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [builtin(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(builtin, value), key=repr)
    return builtin(value.tolist()) if hasattr(value, "tolist") else value


def name_text(value: Any) -> Any:
    """Convert a column's name to text: YAML reads a column called 2013 as a number."""
    value = builtin(value)
    return str(value) if type(value) is int else value


def one_or_several(value: Any) -> Any:
    names = as_list(builtin(value))
    return names if names[1:] else next(iter(names), None)


def json_params(value: Any) -> Any:
    params = {} if value is None else builtin(value) or {}
    try:
        json.dumps(params)
    except TypeError:
        raise ValueError("a parameter should be a number, text, or a list of those") from None
    return params


def missing_markers(value: Any) -> Any:
    """List the values that mean missing. JSON has no infinity, and YAML reads null as no value."""
    markers = ["null" if item is None else item for item in as_list(builtin(value))]
    return [str(m) if isinstance(m, float) and not math.isfinite(m) else m for m in markers]


def filter_alternatives(value: Any) -> Any:
    """Like pyarrow, take one list of conditions as well as a list of such lists."""
    match builtin(value):
        case [[str() | int(), str(), _], *_] as conditions:
            return [conditions]
        case [[list(), *_], *_] | [] as alternatives:
            return alternatives
    raise ValueError("it should be a list of [column, operator, value] conditions")


def checked_date_format(format: str) -> str:
    moment = datetime(2001, 2, 3, tzinfo=UTC)
    with suppress(ValueError, re.error):
        again = datetime.strptime(moment.strftime(format), format)
        if (again.year, again.month) == (moment.year, moment.month):
            return format
    raise ValueError(
        'it should spell the year and the month in strptime\'s codes, as "%d/%m/%Y" does'
    )


def checked_symbol(symbol: str) -> str:
    if not symbol or re.search(r"[-\d.,()\u2212]", symbol):
        raise ValueError("a symbol cannot be empty, or hold a digit, a sign, a comma or a point")
    return symbol
