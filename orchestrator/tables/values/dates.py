"""Reading dates and times from text, and finding the formats that fit them."""

import re
from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.exact.arrays import I64, Mask
from orchestrator.tables.values.texts import cast_to_first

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

NAME = rf"({'|'.join(_SHORT_MONTHS)})[a-z]*"
WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DAY = r"\d\d?(st|nd|rd|th)?"
OTHER = (
    rf"(?i)^({WEEKDAY})?(\d\d?[-/.] ?\d\d?[-/.] ?(\d\d|\d{{4}})|\d{{4}}[-/.]\d\d?[-/.]\d\d?"
    rf"|({_DAY}[-./ ]+{NAME}[-.,/ ]+|{NAME}[-., ]+{_DAY},? |{_MONTH}[-/]\d\d?[-/])(\d\d|\d{{4}})"
    rf"|\d\d{_MONTH}\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?)([T ].*|[,:] ?\d\d?:\d\d.*)?$"
)
"""A date whose format must be found from all cells of its column."""
_YEAR = r"(19|20)\d\d"
MONTH = rf"^({_MONTH}([-/ ,.]{{1,2}}{_YEAR}|-\d\d)|{_YEAR}[-/ ](\d\d?|{_MONTH})|\d\d?[-/]{_YEAR})$"
"""Dec-2011, Dec-11, 2011-12 and 12/2011, which stand for the month's first day."""
ANY_MONTH = MONTH.replace(_YEAR, r"\d{4}")
_SEASONS = "|".join(f"{year}[-/]{(year + 1) % 100:02}" for year in range(2000, 2012))
PERIOD = rf"^({_SEASONS}|\d{{4}}\W[1-4]|[1-4]\W\d{{4}})$"
"""The months that may as well be a season, as 2010-11, or a term or a quarter, as 2019-2."""
UTC = r"(Z|UTC|GMT|[-+]00(:?00)?)$"
DOUBTFUL_YEAR = 2030
"""From here on, a year that was written in two digits may as well be a century earlier."""
_ZONE = r"Z|UTC|GMT|[-+]\d\d(?::?\d\d)?"
_ANY_CLOCK = (
    r"[T ,:]+(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)"
    rf"\pZ?(?P<half>[AaPp][Mm])? ?(?P<zone>{_ZONE})?$"
)
_ORDERS = {
    "nnY": ("dmY", "mdY"),
    "nnn": ("dmy", "mdy", "ymd"),
    "Ynn": ("Ymd",),
    "nbY": ("dbY",),
    "nbn": ("dby",),
    "bnY": ("bdY",),
    "bnn": ("bdy",),
    "Ybn": ("Ybd",),
    "bY": ("bY",),
    "bn": ("by",),
    "nY": ("mY",),
    "Yn": ("Ym",),
    "Yb": ("Yb",),
}
"""The codes that a day's fields may have: Y is four digits, n is fewer, and b is a name."""


def parse(text: pa.Array, format: str | None) -> pa.Array:
    """Parse text into microseconds, giving null for what is no date, or does not exist.

    A `format` that spells only the day may be followed by any usual clock.
    """
    given = in_format(text, format) if format else None
    if given is not None and given.null_count == text.null_count:
        return given
    iso = pc.match_substring_regex(text, ISO)
    if iso.false_count and format:
        text = pc.coalesce(_with_iso_day(text, format), text)
        iso = pc.match_substring_regex(text, ISO)
    if iso.false_count:
        text = _as_iso(text)
        iso = pc.match_substring_regex(text, ISO)
    times = _from_iso(pc.if_else(iso, text, None))
    return times if given is None else pc.coalesce(given, times)


def has_zone(text: pa.Array, format: str | None) -> pa.Array:
    """Return which times have an offset from UTC."""
    zoned = pc.match_substring_regex(text, rf"\d:\d\d(\.\d+)?\pZ?([AaPp][Mm])? ?({_ZONE})$")
    return _or_by_format(zoned, text, format, "%[zZ]")


def has_clock(text: pa.Array, format: str | None) -> pa.Array:
    return _or_by_format(pc.match_substring_regex(text, r"\d:\d\d"), text, format, "%[HIcX]")


def _or_by_format(flags: pa.Array, text: pa.Array, format: str | None, code: str) -> pa.Array:
    if format and re.search(code, format):
        return pc.or_(flags, in_format(text, format).is_valid())
    return flags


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
    usual = cast_to_first(text, [pa.timestamp("us"), pa.timestamp("us", "UTC")])
    if usual is not None:
        return usual.cast(pa.timestamp("us"))
    years = pc.utf8_slice_codeunits(text, 0, 4).cast(pa.int64()).fill_null(2000).to_numpy()
    cycles, year = np.divmod(years - 1800, 400)
    rest = pc.replace_substring(pc.utf8_slice_codeunits(text, 4), " UTC", "Z")
    rest = pc.replace_substring_regex(rest, r"(\.\d{6})\d+", r"\1").cast(pa.string())
    moved = pc.binary_join_element_wise(pa.array(1800 + year).cast(pa.string()), rest, "")
    times = pd.to_datetime(moved.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    shift = pa.array(cycles * _DAYS_IN_400_YEARS * DAY, pa.duration("us"))
    return pc.add(pa.array(times).cast(pa.timestamp("us")), shift)


def years_by_format(text: pa.Array, among: Mask) -> dict[str, I64]:
    """Return the year of each cell `among` the text, or 0, by each format that their days suggest.

    Only the distinct days are tried, and only in the few orders that their fields allow.
    """
    if not among.any():
        return {}
    days, codes = _days(pc.if_else(among, text, ""))
    found = {}
    for format in {format for day in days for format in _formats_like(re.sub(r"\d", "0", day))}:
        read = (_read(day, format) for day in days)
        found[format] = np.array([day.year if day else 0 for day in read])[codes.to_numpy()]
    return found


def _days(text: pa.Array) -> tuple[list[str], pa.Array]:
    """Return the distinct days with no clock, weekday or long name, and each cell's position."""
    encoded = pc.replace_substring_regex(text, _ANY_CLOCK, "").dictionary_encode()
    days = pc.utf8_lower(encoded.dictionary)
    days = pc.replace_substring_regex(days, rf"^{WEEKDAY}|(\d)(?:st|nd|rd|th)\b", r"\2")
    days = pc.replace_substring_regex(days, rf"{NAME}(?:\.( ))?", r"\1\2")
    return days.to_pylist(), encoded.indices


@lru_cache(256)
def _formats_like(day: str) -> list[str]:
    pieces = re.split(r"(\d+|[a-z]+)", day)
    marks, fields = pieces[::2], pieces[1::2]
    shape = "".join("b" if f.isalpha() else "Y" if len(f) == 4 else "n" for f in fields)
    if marks[0] or marks[-1]:
        return []
    return [
        "".join(f"%{code}{mark}" for code, mark in zip(order, marks[1:], strict=True))
        for order in _ORDERS.get(shape, ())
    ]


@lru_cache(2**16)
def _read(day: str, format: str) -> date | None:
    try:
        return datetime.strptime(day, format).date()
    except ValueError:
        return None


def _with_iso_day(text: pa.Array, format: str) -> pa.Array:
    """Rewrite a day in `format` and any clock after it in ISO 8601. Other cells become null."""
    days, codes = _days(text)
    read = pa.array([_read(day, format.replace("%B", "%b")) for day in days], pa.date32())
    day = read.cast(pa.string()).take(codes)
    hour, rest, half, zone = pc.extract_regex(text.cast(pa.string()), _ANY_CLOCK).flatten()
    hours, half = hour.cast(pa.int64()), pc.utf8_lower(half)
    hours = pc.if_else(pc.and_(pc.equal(half, "am"), pc.equal(hours, 12)), 0, hours)
    later = pc.and_(pc.equal(half, "pm"), pc.less(hours, 12))
    hour = pc.utf8_lpad(pc.if_else(later, pc.add(hours, 12), hours).cast(pa.string()), 2, "0")
    zone = pc.replace_substring_regex(zone, "UTC|GMT", "Z")
    timed = pc.binary_join_element_wise(day, "T", hour, rest, zone, "")
    return pc.coalesce(timed, day).cast(text.type)
