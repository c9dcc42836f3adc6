"""Reading durations from text: ISO 8601, and what pandas, Python and PostgreSQL print."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PATTERN = r"^(-?\d+ days?,? [-+]?\d+:\d\d:\d\d(\.\d+)?|-?P(-?\d+D)?T(\d+H)?(\d+M)?[\d.]+S)$"
"""Text that can only be a duration. "30 days" may be a category, and "02:00:00" a time of day."""

_SECONDS = r"(?P<seconds>\d{1,10})(?:\.(?P<fraction>\d{1,9})\d*)?"
_SPELLINGS = (
    r"^(?P<sign>-?)P(?:(?P<weeks>\d{1,5})W)?(?:(?P<days>-?\d{1,6})D)?"
    rf"(?:T(?:(?P<hours>\d{{1,7}})H)?(?:(?P<minutes>\d{{1,9}})M)?(?:{_SECONDS}S)?)?$",
    r"^(?:(?P<days>-?\d{1,6}) days?,? ?)?"
    rf"(?:(?P<clock_sign>[-+]?)(?P<hours>\d{{1,7}}):(?P<minutes>\d\d):{_SECONDS})?$",
)
_LONGEST = 2**63 // 10**9 - 1
"""The seconds that fit in a count of nanoseconds: 292 years."""


def parse(text: pa.Array) -> pa.Array:
    """Parse text into nanoseconds, giving null for what is no duration of a fixed length."""
    text = pc.if_else(pc.match_substring_regex(text, r"\d"), text, None)
    return pc.coalesce(*(_in_spelling(text, pattern) for pattern in _SPELLINGS))


def _in_spelling(text: pa.Array, pattern: str) -> pa.Array:
    found = pc.extract_regex(text, pattern)
    parts = dict(zip(found.type.names, (p.fill_null("") for p in found.flatten()), strict=True))
    absent = pa.repeat("", len(text))

    def count(name: str) -> np.ndarray:
        digits = parts.get(name, absent)
        digits = pc.utf8_rpad(digits, 9, "0") if name == "fraction" else digits
        return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))

    def sign(name: str) -> np.ndarray:
        return np.where(np.asarray(pc.equal(parts.get(name, absent), "-")), -1, 1)

    days = 86_400 * (7 * count("weeks") + count("days"))
    clock = 3600 * count("hours") + 60 * count("minutes") + count("seconds")
    total = days * 10**9 + sign("clock_sign") * (clock * 10**9 + count("fraction"))
    unread = np.asarray(found.is_null()) | (np.abs(days) + clock > _LONGEST)
    return pa.array(sign("sign") * total, pa.duration("ns"), mask=unread)
