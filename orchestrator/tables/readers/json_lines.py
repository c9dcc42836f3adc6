"""Reading JSON Lines: an object on each line. A key that a line lacks is missing in its row."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import NoneType
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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
from orchestrator.tables.readers.threads import in_threads
from orchestrator.tables.values.cells import USUALLY_MISSING

Record = dict[str, Any]
_HEAD = 256
_PLAIN = {pa.bool_(), pa.int64(), pa.float64(), pa.string(), pa.null()}
_NO_NUMBER = {"", *USUALLY_MISSING.to_pylist()}


def batches(part: Part, reading: Reading, wanted: Sequence[str] = ()) -> Iterator[Batch]:
    row = 0
    blocks = _blocks(part, reading)
    for lines, plain in in_threads(lambda some: (some, _plain(part, some)), blocks, part.threads):
        # On threads, Python's parser would be no faster, and each would hold a batch of objects.
        table = _table(_records(lines.items(), part), part) if plain is None else plain
        if row or table.num_columns or wanted:  # a file of empty objects has no rows
            yield Batch(part, with_nulls(table, part, wanted), row)
        row += table.num_rows


def _blocks(part: Part, reading: Reading) -> Iterator[dict[int, str]]:
    """Yield the lines of each batch by their numbers, without the empty ones."""
    lines, size, is_first = {}, 0, True
    for number, line in enumerate(part.lines(reading, r"\s*\{"), 1):
        if line.isspace():
            continue
        lines[number] = line
        size += len(line)
        if size > BATCH_CELLS:
            yield lines
            lines, size, is_first = {}, 0, False
    if is_first and len(lines) == 1 and _is_document(_records(lines.items(), part)[0]):
        refuse_other_format(part)
    if lines:
        yield lines


def _plain(part: Part, lines: dict[int, str]) -> pa.Table | None:
    """Parse the lines if they are few or alike. Arrow rounds large integers, and takes no mix."""
    records = _records(islice(lines.items(), _HEAD), part)
    head = _table(records, part)
    if len(lines) <= _HEAD:
        return head
    has_all_keys = head.num_columns in map(len, records)  # so that the head settles their order
    return _parse_like(head, list(lines.values())) if has_all_keys else None


def _parse_like(head: pa.Table, lines: list[str]) -> pa.Table | None:
    """Parse the lines with Arrow, if all have the plain types of the first ones."""
    from pyarrow import json as arrow_json  # a Predictor does not need it

    if not set(head.schema.types) <= _PLAIN:
        return None
    text = "".join(lines)
    are_objects = all(line[0] == "{" and line.endswith(("}\n", "}")) for line in lines)
    if not are_objects or re.search(r"-0[\s,}]", text):  # to Python, -0 is the integer 0
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text.encode()),
            arrow_json.ReadOptions(use_threads=False),
            arrow_json.ParseOptions(head.schema, unexpected_field_behavior="error"),
        ).combine_chunks()
        table.validate(full=True)
    except pa.ArrowException:
        return None
    floats = [column for column in table.columns if column.type == pa.float64()]
    are_exact = all(pc.all(pc.less(pc.abs(column), 2.0**53)).as_py() for column in floats)
    return table if are_exact and table.num_rows == len(lines) else None


def _records(lines: Iterable[tuple[int, str]], part: Part) -> list[Record]:
    return [_record(line, part, number) for number, line in lines]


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


def _table(records: list[Record], part: Part) -> pa.Table:
    names = _names(records)
    check_column_count(len(names), part.name)
    columns = {name: _array([record.get(name) for record in records]) for name in names}
    return pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])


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
