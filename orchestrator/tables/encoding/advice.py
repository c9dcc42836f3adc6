"""Advice for a cell that is not read. Each option is tried on the cell before it is suggested."""

import json
import re

import pyarrow as pa

from orchestrator.records.workflow import Reading
from orchestrator.tables.encoding import cells, dates

_NOT_PART_OF_A_NUMBER = re.compile(r"USD|EUR|GBP|CHF|[^\d.,eE+\-()\u2212]")


def for_date(cell: str, reading: Reading) -> str:
    formats = [json.dumps(format) for format in dates.formats_of(cell)]
    if not formats:
        return "Write it as YYYY-MM-DD"
    advice = f"Set data.date_format to {' or '.join(formats)}"
    if reading.date_format:
        return f"{advice} if all dates are written so, and else mend the cell"
    return advice


def for_number(cell: str, reading: Reading) -> str:
    known = reading.symbols or []
    symbols = list(dict.fromkeys([*known, *_NOT_PART_OF_A_NUMBER.findall(cell)]))

    def is_read(decimal: str | None) -> bool:
        options = reading.model_copy(update={"symbols": symbols, "decimal": decimal})
        return bool(cells.spellings(pa.array([cell], pa.large_string()), options)["number"].all())

    steps = [f"data.symbols to {json.dumps(symbols)}"] if symbols != known else []
    if not is_read(reading.decimal):
        marks = [json.dumps(mark) for mark in ".," if is_read(mark)]
        if not marks or reading.decimal:  # another mark would break the cells that are read now
            return "Write it as a plain number"
        steps.append(f"data.decimal to {' or '.join(marks)}")
        if len(marks) > 1:
            steps[-1] += " (whichever is the decimal mark)"
    return f"Set {' and '.join(steps)}"
