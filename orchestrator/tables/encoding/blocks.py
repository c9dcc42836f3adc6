"""Encoding short numeric features side by side. For one alone, the calls cost more than the cells.

A block with any cell that is not plain is left to the encoder, which takes each column by itself.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from orchestrator.records.column_types import Holds
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import cells

_MOST_ROWS = 2**13
_BLOCK_CELLS = 2**16
"""A block of this size stays in the cache."""
_TEXT = (pa.string(), pa.large_string())
_OTHERS = (pa.float32(), pa.float64(), pa.bool_(), *_TEXT)


def encode(
    table: pa.Table,
    features: Iterable[tuple[int, str, Holds]],
    reading: Reading,
    exact: dict[int, pa.Array] | None,
) -> dict[int, pa.Array]:
    """Return features as float32 by their positions. `exact` is given them as they were."""
    rows = table.num_rows
    if not 0 < rows <= _MOST_ROWS:
        return {}
    by_type: dict[pa.DataType, list[tuple[int, pa.Array]]] = {}
    for at, name, holds in features:
        values = cells.joined(table.column(name))
        if holds in ("number", "text") or holds == cells.kind_of(values.type):
            by_type.setdefault(values.type, []).append((at, values))
    encoded: dict[int, pa.Array] = {}
    width = _BLOCK_CELLS // rows

    def split(block: Iterable[int], joined: pa.Array) -> dict[int, pa.Array]:
        return {at: joined.slice(number * rows, rows) for number, at in enumerate(block)}

    for type, alike in by_type.items():
        if type not in _OTHERS and not pa.types.is_integer(type):
            continue
        for start in range(0, len(alike), width):
            block = dict(alike[start : start + width])
            found = _numbers(pa.concat_arrays(block.values()), reading)
            if found:
                encoded |= split(block, found[1])
                if exact is not None:
                    exact |= split(block, found[0]) if type in _TEXT or reading.missing else block
    return encoded


def _numbers(joined: pa.Array, reading: Reading) -> tuple[pa.Array, pa.Array] | None:
    """Return the cells' numbers, as they are and as float32."""
    try:
        parsed = cells.clean(joined, reading)
        is_text = cells.is_text(parsed)
        parsed = cells.plain_numbers(parsed, reading) if is_text else parsed
        numbers = None if parsed is None else cells.as_float32(parsed)
    except cells.BadCell:
        return None
    # Beside another column's fractions, such an integer would be rounded before it is looked at.
    if numbers is None or (is_text and (np.abs(numbers) >= 2**53).any()):
        return None
    return parsed, pa.array(numbers)
