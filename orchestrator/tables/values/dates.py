"""Reading dates and times from text, and guessing the format of those that are not read."""

from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

DAY = 86_400_000_000
"""The microseconds in a day."""
_DAYS_IN_400_YEARS = 146_097
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_SHORT_MONTHS = [name[:3] for name in _MONTHS]
_CLOCK = r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[-+]\d\d(:?\d\d)?)?)?"
_MONTH = f"((?i:{'|'.join([*_MONTHS, 'sept', *_SHORT_MONTHS])}))"

ISO = rf"^\d{{4}}-\d\d-\d\d{_CLOCK}$"
SLASHED = rf"^\d{{4}}/\d\d/\d\d{_CLOCK}$"
"""2023/01/31, which sorts as text in the order of time."""
_REWRITES = {
    rf"^(\d{{4}})/(\d\d?)/(\d\d?){_CLOCK}$": r"\1-\2-\3\4",
    rf"^(\d\d?)[- ]{_MONTH}[- ](\d{{4}}){_CLOCK}$": r"\3-\2-\1\4",
    rf"^{_MONTH} (\d\d?),? (\d{{4}}){_CLOCK}$": r"\3-\1-\2\4",
}
WRITTEN = "|".join(_REWRITES)
"""2023/1/31, 31 Jan 2023 and January 31, 2023, in none of which day and month can be confused."""


def parse(text: pa.Array, format: str | None) -> pa.Array:
    """Parse text into microseconds, giving null for what is no date, or does not exist."""
    given = in_format(text, format) if format else None
    iso = pc.match_substring_regex(text, ISO)
    if iso.false_count:
        text = _as_iso(text)
        iso = pc.match_substring_regex(text, ISO)
    times = _from_iso(pc.if_else(iso, text, None))
    return times if given is None else pc.coalesce(given, times)


def in_format(text: pa.Array, format: str) -> pa.Array:
    """Parse text by the codes of `strptime`, giving null for what does not fit."""
    distinct = pc.unique(text)
    words = distinct.to_pandas().replace(["now", "today"], None)  # pandas takes these in any format
    times = pa.array(pd.to_datetime(words, format=format, utc=True, errors="coerce"))
    return times.cast(pa.timestamp("us"), safe=False).take(pc.index_in(text, distinct))


def _as_iso(text: pa.Array) -> pa.Array:
    for pattern, replacement in _REWRITES.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    for number, name in enumerate(_SHORT_MONTHS, 1):
        text = pc.replace_substring_regex(text, rf"^(\d{{4}})-(?i:{name}[a-z]*)-", rf"\1-{number}-")
    text = pc.replace_substring_regex(text, r"^(\d{4})-(\d)-", r"\1-0\2-")
    return pc.replace_substring_regex(text, r"^(\d{4}-\d\d)-(\d($|[T ]))", r"\1-0\2")


def _from_iso(text: pa.Array) -> pa.Array:
    """Parse ISO 8601 text, giving null for a day or a time that does not exist.

    pandas 2 takes only the years 1678 to 2261. The calendar repeats every 400 years, so each year
    is moved into that range and back.
    """
    years = pc.utf8_slice_codeunits(text, 0, 4).cast(pa.int64()).fill_null(2000).to_numpy()
    cycles, year = np.divmod(years - 1800, 400)
    rest = pc.replace_substring(pc.utf8_slice_codeunits(text, 4), " UTC", "Z")
    rest = pc.replace_substring_regex(rest, r"(\.\d{6})\d+", r"\1").cast(pa.string())
    moved = pc.binary_join_element_wise(pa.array(1800 + year).cast(pa.string()), rest, "")
    times = pd.to_datetime(moved.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    shift = pa.array(cycles * _DAYS_IN_400_YEARS * DAY, pa.duration("us"))
    return pc.add(pa.array(times).cast(pa.timestamp("us")), shift)


def formats_of(cell: str) -> list[str]:
    """Return the usual formats that read `cell`. Day and month may fit either way round."""
    orders = ["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y"]
    orders += [f"%d/{month}/{year}" for month in ("%b", "%B") for year in ("%Y", "%y")]
    days = [order.replace("/", mark) for order in orders for mark in "/-. "]
    days += [f"{m} %d{c} {y}" for m in ("%b", "%b.", "%B") for c in (",", "") for y in ("%Y", "%y")]
    days += ["%d. %b %Y", "%d. %B %Y"]
    clocks = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S%z", "%I:%M %p", "%I:%M:%S %p"]
    found = []
    for day, clock in product(days, ["", *map("".join, product(" T", clocks))]):
        with suppress(ValueError):
            datetime.strptime(cell, day + clock)
            found.append(day + clock)
    return found
