"""Reading JSON Lines: an object on each line. A key that a line lacks is missing in its row."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.errors import InputError, first_line
from orchestrator.records.workflow import Reading
from orchestrator.tables.readers.frames import array_of
from orchestrator.tables.readers.parts import (
    BATCH_CELLS,
    Batch,
    Part,
    check_column_count,
    with_nulls,
)
from orchestrator.tables.readers.signatures import refuse_other_format
from orchestrator.tables.values.cells import USUALLY_MISSING

Record = dict[str, Any]
_NO_NUMBER = {"", *USUALLY_MISSING.to_pylist()}


def batches(part: Part, reading: Reading, wanted: Sequence[str] = ()) -> Iterator[Batch]:
    """Yield the rows. Python parses them, since Arrow rounds integers past 2^63."""
    records: list[Record] = []
    row, size = 0, 0
    for number, line in enumerate(part.lines(reading, r"\s*\{"), 1):
        if line.isspace():
            continue
        records.append(_record(line, part, number))
        size += len(line)
        if size > BATCH_CELLS:
            yield Batch(part, _table(records, part, wanted), row)
            records, row, size = [], row + len(records), 0
    if row + len(records) == 1 and records and _is_document(records[0]):
        refuse_other_format(part)
    if records:
        yield Batch(part, _table(records, part, wanted), row)


def _record(line: str, part: Part, number: int) -> Record:
    try:
        record = json.loads(line)
        if isinstance(record, dict):
            return record
        problem = "it should be an object of column names and values"
    except (ValueError, RecursionError) as error:
        problem = f"it is not JSON ({getattr(error, 'msg', first_line(error))})"
    if number == 1:
        refuse_other_format(part)
    raise InputError(f"{part.name}, line {number}: {problem}.")


def _is_document(record: Record) -> bool:
    """Return whether this is a whole table, as pandas writes one by default."""
    has_columns = all(isinstance(value, dict) for value in record.values())
    return has_columns or (isinstance(record.get("data"), list) and len(record) <= 3)


def _names(records: list[Record]) -> list[str]:
    """Return all keys in their writer's order, whichever of them the first line lacks."""
    fullest, *others = sorted(dict.fromkeys(map(tuple, records)), key=len, reverse=True)
    names, known = list(fullest), set(fullest)
    for keys in others:
        for at, key in enumerate(keys):
            if key not in known:
                later = next((other for other in keys[at:] if other in known), None)
                names.insert(len(names) if later is None else names.index(later), key)
                known.add(key)
    return names


def _table(records: list[Record], part: Part, wanted: Sequence[str]) -> pa.Table:
    names = _names(records)
    check_column_count(len(names), part.name)
    columns = {name: _array([record.get(name) for record in records]) for name in names}
    return with_nulls(pa.table(columns), part, wanted)


def _array(values: list[Any]) -> pa.Array:
    """Return the values in their one type. A mix, such as numbers and words, becomes text."""
    types = set(map(type, values))
    if types & {dict, list}:
        return array_of(pd.Series(values, dtype=object))
    if str in types and types & {int, float}:
        numbers = [None if value in _NO_NUMBER else value for value in values]
        if str not in map(type, numbers):
            return _array(numbers)
    if len(types - {NoneType}) <= 1 or types <= {int, float, NoneType}:
        for to in (None,) if float in types else (None, pa.uint64()):
            with suppress(pa.ArrowException, TypeError, OverflowError, UnicodeError):
                return pa.array(values, to, from_pandas=True)
    return pa.array([None if value is None else _text(value) for value in values])


def _text(value: Any) -> str:
    """Return a value as text. Half an emoji, which a cut in UTF-16 leaves, becomes U+FFFD."""
    return re.sub("[\ud800-\udfff]", "\ufffd", value) if type(value) is str else json.dumps(value)
