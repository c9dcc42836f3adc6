"""The order of a column's values, by which splits and filters compare them."""

import re

from orchestrator.records.schema import Kind
from orchestrator.records.workflow import Split
from orchestrator.tables.columns import OTHER_DATES, Columns


def kept_kind(name: str, split: Split | None, columns: Columns) -> Kind:
    """Return the kind of a column that is kept, or that rows are partitioned or split by."""
    # Released dataset ids hold such dates as text. A split by their order needs them as times.
    ordered = split is not None and split.column == name
    if ordered and split and columns.spelling(name) == "slashed":
        ordered = isinstance(split.start, str) and not re.match(r"\d{4}(/\d\d|$)", split.start)
    return columns.kind(name, strict=False, dates=OTHER_DATES if ordered else ())
