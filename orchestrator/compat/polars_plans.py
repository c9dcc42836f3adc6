"""What we read from the plan of a Polars LazyFrame, which Polars gives only as text."""

import re
from typing import Any

_QUOTED = re.compile(r'"[^"\n]*"')
_UNORDERED = re.compile(
    r"^ *(?:[A-Z]+ JOIN|UNPIVOT|UNION\[maintain_order: false"
    r"|(?:AGGREGATE|UNIQUE|SORT BY)(?!.*maintain_order: true))"
    r"|\.(?:shuffle|sample|unique|sort_by)\(",
    re.MULTILINE,
)


def is_lazy_frame(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ == "LazyFrame" and kind.__module__.startswith("polars")


def may_reorder(frame: Any) -> bool:
    """Tell whether a LazyFrame has a step whose rows need not come in the same order each time."""
    return bool(_UNORDERED.search(_QUOTED.sub("", frame.explain(optimized=False))))
