"""Telling a column that names its rows from one that describes them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact import hashing
from orchestrator.exact.arrays import flat
from orchestrator.tables.distinct import SKETCH, Distinct
from orchestrator.tables.values.categories import utf8_buffers
from orchestrator.tables.values.cells import mask_of

_E_MAIL, _UUID = 1, 2
_FORMS = {
    _E_MAIL: r"^\s*[^@\s]+@[^@\s]+\.[^@\s]+\s*$",
    _UUID: r"(?i)^\{?([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,})\}?$",
}
_ID_NAME = re.compile(
    r"^id |\b(id|uuid|guid|serial)$"
    r"|\b(row|serial|customer|client|user|account|order|invoice|record|case)"
    r" ?(id|key|number|num|no|nr)$"
)
_TIME_NAME = re.compile(
    r"time|epoch|\b(date|unix|ts|at|seconds?|minutes?|hours?|days?|weeks?|months?|years?)\b"
)
_MANY, _SEVERAL, _FEW = 50, 20, 5


def distinct_text(column: pa.Array) -> Distinct:
    """Summarise text. Of each value, only its hash and its form are held."""
    words, counts = pc.value_counts(column.drop_null()).flatten()
    content, offsets = utf8_buffers(words)
    hashes = hashing.text_words(flat(content, np.uint8), offsets)
    kept = np.argsort(hashes)[:SKETCH]
    words, forms = words.take(kept), np.zeros(len(kept))
    for form, pattern in _FORMS.items():
        forms[mask_of(pc.match_substring_regex(words, pattern))] = form
    return Distinct.of(hashes[kept], forms, counts.to_numpy()[kept])


def text_is_id(name: str, text: Distinct) -> bool:
    """Tell whether text names rows or people. With nothing else to go by, it is nearly distinct."""
    levels, rows = len(text), text.rows
    if levels < _FEW:
        return False
    are_addresses = np.mean(text.values == _E_MAIL) > 0.5
    if np.mean(text.values > 0) > 0.5 and (
        rows <= 3 * levels or (are_addresses and levels >= _MANY)
    ):
        return True
    rest = rows - text.counts.max() + 1  # one value, such as "unknown", may stand for no value
    nearly_distinct = rest >= _MANY and levels >= 0.9 * rest
    return bool(nearly_distinct or levels == rows >= _SEVERAL or _is_named_id(name, text))


def numbers_are_id(name: str, numbers: Distinct) -> bool:
    """Tell whether whole numbers are serial numbers. Times come in steps too, and are not."""
    return _is_named_id(name, numbers) or (numbers.is_serial and not _are_times(name, numbers))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def _is_named_id(name: str, distinct: Distinct) -> bool:
    seldom_repeated = len(distinct) >= _SEVERAL and distinct.rows <= 3 * len(distinct)
    return seldom_repeated and bool(_ID_NAME.search(_words(name)))


def _are_times(name: str, numbers: Distinct) -> bool:
    """Go by the name, or take for Unix times those of 2004 to 2039, or whole minutes from 1973."""
    low, high = numbers.values.min(), numbers.values.max()
    for unit in (1, 10**3, 10**6):
        earliest = 1.1e9 if numbers.step % (60 * unit) else 1e8
        if earliest * unit <= low and high <= 2.2e9 * unit:
            return True
    return bool(_TIME_NAME.search(_words(name)))
