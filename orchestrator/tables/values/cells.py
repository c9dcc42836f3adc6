"""Cleaning and parsing one column's values into their canonical form: float32, or text."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import quoted
from orchestrator.exact.arrays import F32, Mask
from orchestrator.records.schema import Kind
from orchestrator.records.workflow import Reading
from orchestrator.tables.values import dates, durations, numerals, texts
from orchestrator.tables.values.dates import DAY

Spelling = Literal[
    "number",
    "numeral",
    "boolean",
    "time",
    "digits",
    "slashed",
    "written",
    "date",
    "month",
    "duration",
    "span",
    "clock",
    "category",
]
"""What a cell of text looks like. How to read a numeral or a date depends on its whole column.

A time is in ISO 8601 or in `date_format`, and `digits` are a number as well as such a time.
`slashed`, `written` and `month` are spellings of `dates.py`. A span ("30 days") or a clock
("02:00:00") may be a duration.
"""
DATES: tuple[Spelling, ...] = ("time", "digits", "slashed", "written", "date", "month")

NA_WORDS = {
    *("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-NaN", "-nan", "NaT"),
    *("null", "NULL", "None", "\\N"),
}
"""Words that mean missing among numbers, booleans or times. Among categories they are text."""
USUALLY_MISSING = pa.array(sorted(NA_WORDS), pa.large_string())

WHOLE = r"^-?\d+(\.0+)?$"
_LONG_WHOLE = r"^-?\d{16}"
_LONG = rf"{_LONG_WHOLE}|[1-9](\.?\d){{14,}}\.?[1-9]"
"""Decimals with more digits than the 15 that a float holds."""
_SPAN = r"^(-?\d+ days?|-?P(\d+[WD]|(\d+D)?T(\d+H|\d+M|\d+H\d+M)))$"
_BOOLEAN = r"(?i)^(true|false)$"
_NO_PLAIN_WORD = rf"(?i)^([^a-z]|(p[-t\d]|{dates.NAME}|{dates.WEEKDAY}).*\d|p\d)"
"""What all the spellings below match. It spares a column of words their passes."""
_WITH_DIGITS: dict[Spelling, str] = {
    "time": dates.ISO,
    "slashed": dates.SLASHED,
    "written": dates.WRITTEN,
    "date": dates.OTHER,
    "numeral": numerals.NUMERAL,
    "month": dates.MONTH,
    "duration": durations.PATTERN,
    "span": _SPAN,
    "clock": r"^-?\d+:\d\d:\d\d(\.\d+)?$",
}
_ANY_SPELLING, _MANY = "|".join(f"(?:{pattern})" for pattern in _WITH_DIGITS.values()), 2**13
"""It spares ids and codes those passes too, but only among many cells is it worth compiling."""
_NOUNS = {"number": "a number", "boolean": "true or false", "time": "a date or a time"}
_IN_A_DAY = {"s": 86_400, "ms": 86_400_000, "us": DAY, "ns": 1000 * DAY}
FIRST_DAY, LAST_DAY = -719_163, 2_932_898


class BadCell(Exception):
    """The value at `index` cannot be used. The encoder adds the file, row and column."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem


def refuse(bad: Mask, values: pa.Array | F32, problem: str) -> None:
    """Raise for the first bad cell. In `problem`, {} stands for its value."""
    if bad.any():
        index = int(bad.argmax())
        value = values[index] if isinstance(values, np.ndarray) else values[index].as_py()
        shown = quoted(value) if isinstance(value, str) else str(value).removesuffix(".0")
        raise BadCell(index, problem.format(shown))


def by_distinct(convert: Callable[[pa.Array], pa.Array], array: pa.Array) -> pa.Array:
    """Convert each distinct cell once. The first bad cell is still the one that is named."""
    if len(array) > texts.HEAD and array.null_count < len(array):
        distinct, places = texts.distinct_cells(array)
        with suppress(BadCell):
            return convert(distinct).take(places)
    return convert(array)


def _spread(convert: Callable[[pa.Array], pa.Array], cells: pa.Array, places: pa.Array) -> pa.Array:
    try:
        return convert(cells).take(places)
    except BadCell as error:
        raise BadCell(max(pc.index(places, error.index).as_py(), 0), error.problem) from None


def joined(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one array. `combine_chunks` would copy a single chunk too."""
    if isinstance(column, pa.Array):
        return column
    if not column.num_chunks:  # Arrow cannot combine none, if they are of coded dates
        return pa.nulls(0, column.type)
    if column.num_chunks == 1:
        return column.chunk(0)
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array(list(map(_joinable, column.chunks)))
    return column.combine_chunks()


def _joinable(coded: pa.DictionaryArray) -> pa.DictionaryArray:
    """Arrow cannot join dictionaries that hold a null, or that together outgrow their codes."""
    codes, entries = coded.indices.cast(pa.int32()), coded.dictionary
    if entries.null_count:
        entries = entries.drop_null()
        codes = pc.index_in(coded.dictionary, entries).take(codes)
    return pa.DictionaryArray.from_arrays(codes, entries, ordered=coded.type.ordered, safe=False)


def mask_of(flags: pa.Array) -> Mask:
    flags = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(flags.to_numpy(zero_copy_only=False), np.bool_)


def matching(text: pa.Array, pattern: str) -> Mask:
    return mask_of(pc.match_substring_regex(text, pattern))


def whole_pattern(decimal: str | None) -> str:
    return r"^-?\d+$" if decimal == "," else WHOLE  # 1.000 can be a thousand


@lru_cache(64)
def kind_of(type: pa.DataType) -> Kind | None:
    """Return the kind of a column of this Arrow type, or None if it cannot be used."""
    types = pa.types
    if types.is_dictionary(type):
        return kind_of(type.value_type) and "category"
    if types.is_integer(type) or types.is_floating(type) or types.is_decimal(type):
        return "number"
    if types.is_duration(type):
        return "number"
    if types.is_boolean(type):
        return "boolean"
    if types.is_timestamp(type) or types.is_date(type):
        return "time"
    return "category" if str(type).removeprefix("large_").startswith(("string", "binary")) else None


def is_text(array: pa.Array) -> bool:
    return bool(pa.types.is_large_string(array.type))


def clean(column: pa.Array | pa.ChunkedArray, reading: Reading, *, exact: bool = False) -> pa.Array:
    """Return one plain array, in which empty text and the values of `reading.missing` are null.

    With `exact`, as for ids, no decimal's fraction is rounded.
    """
    array = joined(column)
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.large_string())
    if pa.types.is_dictionary(array.type):
        each = partial(clean, reading=reading, exact=exact)
        return _spread(each, array.dictionary, array.indices)
    if pa.types.is_decimal(array.type):
        array = _from_decimal(array, reading, exact)
    if pa.types.is_duration(array.type):
        array = _days(array)
    if pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    if kind_of(array.type) == "category":
        text = _decoded(array)
        words = missing_words(reading)
        is_clean = len(words) == 1 and np.count_nonzero(texts.are_empty(text)) == text.null_count
        return text if is_clean else _null_where(text, pc.is_in(text, words))
    if kind_of(array.type) == "time" and reading.missing:
        return _null_where(array, pc.is_in(as_text(array), missing_words(reading)))
    return _without_missing_numbers(array, reading)


def missing_words(reading: Reading) -> pa.Array:
    """Return the texts that mean missing."""
    return _markers(*map(str, reading.missing or ()))[0]


def missing_numbers(reading: Reading) -> pa.Array:
    """Return the numbers that mean missing, as float64."""
    return _markers(*map(str, reading.missing or ()))[1]


@lru_cache(16)
def _markers(*words: str) -> tuple[pa.Array, pa.Array]:
    numbers = pd.to_numeric(pd.Series(words, dtype=object), errors="coerce").dropna()
    return pa.array(["", *words], pa.large_string()), pa.array(numbers.astype(float))


def _from_decimal(array: pa.Array, reading: Reading, exact: bool) -> pa.Array:
    """Return decimals as digits if all are whole or a float would round one, and else as floats."""
    text = array.cast(pa.string())
    floats = text.cast(pa.float64())  # from text, the nearest float is found
    has_fractions = pc.not_equal(pc.floor(floats), floats).true_count
    if has_fractions and not exact and pc.max(pc.abs(floats)).as_py() < 1e14:
        return floats
    text = texts.replaced(without_point_zero(text), "^0E.*", "0")
    if not pc.match_substring_regex(text, WHOLE).false_count:
        return text
    long = pc.match_substring_regex(text, _LONG if exact else _LONG_WHOLE)
    if not long.true_count or reading.use.released:
        return floats
    digits = pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$", r"\1").cast(pa.large_string())
    return pc.if_else(long, digits, as_text(floats))


def _days(durations: pa.Array) -> pa.Array:
    """Return durations in days. Whole days are taken apart, so that every unit rounds alike."""
    count, unit = durations.cast(pa.int64()), _IN_A_DAY[durations.type.unit]
    whole = pc.divide(count, unit)
    rest = pc.subtract(count, pc.multiply(whole, unit))
    return pc.add(whole.cast(pa.float64()), pc.divide(rest.cast(pa.float64()), float(unit)))


def without_views(table: pa.Table) -> pa.Table:
    """Cast away the string and binary views that Polars exports, since Arrow cannot filter them."""
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    for at, type in enumerate(table.schema.types):
        if pa.types.is_string_view(type) or pa.types.is_binary_view(type):
            table = table.set_column(at, table.field(at).name, table[at].cast(plain[type]))
    return table


def trimmed(text: pa.Array, reading: Reading) -> pa.Array:
    """Return cleaned text as delimited text has it: with no spaces around, and null if blank."""
    short = pc.utf8_trim_whitespace(text)
    if short.equals(text):
        return text
    return _null_where(short, pc.is_in(short, missing_words(reading)))


def without_usually_missing(array: pa.Array) -> pa.Array:
    has_words = is_text(array) and texts.has_letters(array)
    return _null_where(array, pc.is_in(array, USUALLY_MISSING)) if has_words else array


def _decoded(array: pa.Array) -> pa.Array:
    try:
        text = array if is_text(array) else array.cast(pa.large_string())
        return text if texts.is_ascii(text) else pc.utf8_normalize(text, "NFC")  # é has two forms
    except pa.ArrowInvalid:
        cells = [cell or b"" for cell in array.to_pylist()]
        broken = (cell.decode(errors="ignore").encode() != cell for cell in cells)
        raise BadCell(list(broken).index(True), "the bytes are not UTF-8 text") from None


def _null_where(array: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, array.type), array) if where.true_count else array


def _without_missing_numbers(array: pa.Array, reading: Reading) -> pa.Array:
    if not reading.missing or kind_of(array.type) != "number":
        return array
    width = array.type if pa.types.is_floating(array.type) else pa.float64()
    wanted = missing_numbers(reading).cast(width, safe=False)
    return _null_where(array, pc.is_in(array.cast(width, safe=False), wanted))


def spellings(text: pa.Array, reading: Reading) -> dict[Spelling, Mask]:
    """Return, for each spelling, a mask of the cells that are in it. Missing cells are in none."""
    present = without_usually_missing(text)
    left = mask_of(present.is_valid())
    found: dict[Spelling, Mask] = {"number": left}
    if numerals.plain(present, reading) is None:
        bare = numerals.bare(text, reading)
        found["number"] = left & matching(bare, numerals.NUMBERS[reading.decimal])
    left = left & ~found["number"]
    if left.any():
        found["boolean"] = left & matching(text, _BOOLEAN)
        left = left & ~found["boolean"]
        may_be = matching(text, _ANY_SPELLING if len(text) > _MANY else _NO_PLAIN_WORD)
        for spelling, pattern in _WITH_DIGITS.items():
            if (left & may_be).any():
                found[spelling] = left & matching(text, pattern)
                left = left & ~found[spelling]
    found["category"] = left
    if reading.date_format:
        fits = mask_of(dates.in_format(text, reading.date_format).is_valid())
        digits, iso = fits & found["number"], found.get("time", False)
        found = {spelling: mask & ~fits for spelling, mask in found.items()}
        found |= {"digits": digits, "time": iso | (fits & ~digits)}
    return found


def parse(array: pa.Array, kind: Kind, reading: Reading) -> pa.Array:
    """Parse a cleaned array into Arrow numbers, booleans or microseconds, according to `kind`."""
    if kind == "category":
        return array
    if not is_text(array):
        if (kind_of(array.type) == "time") != (kind == "time"):
            first = int(mask_of(array.is_valid()).argmax())
            raise BadCell(first, f"{quoted(array[first])} is not {_NOUNS[kind]}")
        return _microseconds(array) if kind == "time" else array
    numbers = None if kind == "time" else plain_numbers(array, reading)
    if numbers is None:
        return by_distinct(lambda text: _parse_text(text, kind, reading), array)
    return numbers


def plain_numbers(text: pa.Array, reading: Reading) -> pa.Array | None:
    """Parse cleaned text, if a cast is all that takes."""
    numbers = numerals.plain(without_usually_missing(text), reading)
    return None if numbers is None else _without_missing_numbers(numbers, reading)


def _parse_text(array: pa.Array, kind: Kind, reading: Reading) -> pa.Array:
    text = without_usually_missing(trimmed(array, reading))
    present = mask_of(text.is_valid())
    problem = f"{{}} is not {_NOUNS[kind]}"
    if kind == "time":
        times = dates.parse(text, reading.date_format)
        refuse(present & ~mask_of(times.is_valid()), text, problem)
        return _microseconds(times)
    truth = pc.match_substring_regex(text, _BOOLEAN)
    if truth.true_count:
        digits = pc.equal(pc.utf8_lower(text), "true").cast(pa.int8()).cast(pa.large_string())
        text = pc.if_else(truth, digits, text)
    given, text = text, numerals.bare(text, reading)
    numeric = matching(text, numerals.NUMBERS[reading.decimal])
    if not numeric.any() and matching(text, f"{durations.PATTERN}|{_SPAN}").any():
        spans = durations.parse(text)
        refuse(present & ~mask_of(spans.is_valid()), given, "{} is not a duration")
        return _days(spans)
    refuse(present & ~numeric, given, problem)
    numbers = _without_missing_numbers(numerals.parse(text, reading.decimal), reading)
    return numbers.cast(pa.bool_()) if kind == "boolean" and truth.true_count else numbers


def _microseconds(times: pa.Array) -> pa.Array:
    """Convert times to microseconds: in UTC if they have a zone, and otherwise as they stand."""
    converted = times.cast(pa.timestamp("us"), safe=False)
    # Past these, Parquet's writers and readers disagree, and units overflow in silence.
    count = converted.cast(pa.int64())
    outside = pc.or_(pc.less(count, FIRST_DAY * DAY), pc.greater(count, LAST_DAY * DAY))
    refuse(mask_of(outside), count, "the time is outside the years 1 to 9999")
    return converted


def as_float32(parsed: pa.Array, *, infinite: bool = False) -> F32:
    """Convert to float32 with one NaN and no negative zero. Times become days since 1970."""
    if pa.types.is_timestamp(parsed.type):
        parsed = pc.divide(parsed.cast(pa.int64()).cast(pa.float64(), safe=False), float(DAY))
    if not pa.types.is_floating(parsed.type):
        parsed = parsed.cast(pa.float64(), safe=False)
    with np.errstate(over="ignore", invalid="ignore"):
        values: F32 = np.add(parsed.to_numpy(zero_copy_only=False), 0, dtype=np.float32)
    if np.isfinite(values).all():
        return values
    if np.isinf(values).any():
        given = mask_of(pc.is_inf(parsed))
        refuse(np.isinf(values) & ~given, parsed, "{} is too large for a 32-bit float")
        if not infinite:
            refuse(given, parsed, "{} is not finite. Mend it, or list it under data.missing")
    values[np.isnan(values)] = np.nan
    return values


def as_text(parsed: pa.Array) -> pa.Array:
    """Convert to text that does not depend on the width of a number or on the unit of a time."""
    if pa.types.is_floating(parsed.type):
        parsed = _null_where(parsed, pc.is_nan(parsed))
        whole = pc.and_(pc.equal(pc.floor(parsed), parsed), pc.less(pc.abs(parsed), 2.0**63))
        digits = pc.if_else(whole, parsed, 0).cast(pa.int64(), safe=False)
        return pc.if_else(whole, digits.cast(pa.large_string()), parsed.cast(pa.large_string()))
    if kind_of(parsed.type) == "time":
        text = _microseconds(parsed).cast(pa.large_string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$", "")
    return parsed if is_text(parsed) else parsed.cast(pa.large_string())


def without_point_zero(text: pa.Array) -> pa.Array:
    """Rewrite 3.0 as 3: pandas writes whole numbers that way in a column with missing values."""
    return texts.replaced(text, r"^(-?\d+)\.0+$", r"\1")
