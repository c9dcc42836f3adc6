"""Telling a column that names its rows from one that describes them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact import hashing
from orchestrator.exact.arrays import flat
from orchestrator.tables.values.categories import utf8_buffers
from orchestrator.tables.values.cells import mask_of
from orchestrator.tables.values.distinct import SKETCH, Distinct

_E_MAIL, _UUID = 1, 2
_FORMS = {
    _E_MAIL: r"^\s*[^@\s]+@[^@\s]+\.[^@\s]+\s*$",
    _UUID: r"(?i)^\{?([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,})\}?$",
}
_ID_NAME = re.compile(
    r"^id |\b(id|uuid|guid|serial)$"
    r"|\b(row|serial|customer|client|user|account|order|invoice|record|case|patient|employee"
    r"|member|transaction) ?(id|key|number|num|no|nr)$"
)
_SCALE_NAME = re.compile(
    r"\b(date|time|timestamp|datetime|unix(time)?|epoch|ts|at|yr|(day|week)of[a-z]+|(time)?step"
    r"|(second|minute|hour|day|week|month|quarter|year|period)s?|trend"
    r"|age|rank|total|cum|cumulative|depth|distance)\b"
)
"""The names of what is measured in steps, and so looks like a serial number."""
_CROWD, _MANY, _SEVERAL, _FEW = 100, 50, 20, 5


def distinct_text(column: pa.Array) -> Distinct:
    """Summarise text. Of each value, only its hash and its form are held."""
    words, counts = pc.value_counts(column).flatten()
    words, counts = words.drop_null(), counts.filter(words.is_valid())
    words = words.cast(pa.large_string())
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
    """Tell whether whole numbers are serial numbers. A scale comes in steps too, and is not."""
    if _is_named_id(name, numbers):
        return True
    is_scale = name in ("x", "t") or _SCALE_NAME.search(_words(name))
    return not is_scale and numbers.is_serial and not numbers.are_times


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def _is_named_id(name: str, distinct: Distinct) -> bool:
    """Go by the name. In a small table, a few dozen shops also have few rows each."""
    levels, rows = len(distinct), distinct.rows
    is_rare = rows <= 3 * levels if levels >= _CROWD else levels >= max(_SEVERAL, 0.9 * rows)
    return is_rare and bool(_ID_NAME.search(_words(name)))
