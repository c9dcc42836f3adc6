"""Reading numbers from text, with either decimal mark, grouped thousands and ledgers' signs."""

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.records.workflow import Reading
from orchestrator.tables.values.texts import HEAD, cast_to_first, has_letters, replaced

_SPACE = r"[\pZ'\x{2019}]"
_INDIAN = r"|[1-9]\d?(,\d\d)+,\d{3}(\.\d+)?"


def _pattern(point: str, groupings: tuple[str, ...] = (), other: str = "") -> str:
    plain = rf"(\d+{point}?\d*|{point}\d+)(e[-+]?\d+)?|inf|infinity"
    grouped = "".join(rf"|[1-9]\d{{0,2}}({mark}\d{{3}})+({point}\d+)?" for mark in groupings)
    return rf"(?i)^[-+]?({plain}{grouped}{other})$"


NUMBERS = {
    None: _pattern(r"\."),
    ".": _pattern(r"\.", (",", _SPACE), _INDIAN),
    ",": _pattern(",", (r"\.", _SPACE)),
}
"""The numbers that are read with each decimal mark."""
NUMERAL = (
    r"^(=\")?['(]?[-+\x{2212}]?\p{Sc}?\pZ?-?[.,]?\p{Nd}[\p{Nd}.,'_\x{2019}\pZ]*"
    r"([eE][-+]?\d+)?(%|\p{Sc}|USD|EUR|GBP|CHF)?[-)\"]?$"
)
"""Whatever resembles a number."""
AMOUNT = rf"{NUMBERS['.']}|{NUMBERS[',']}|[\p{{Sc}}%=\x{{2212}}]|[A-Z]{{3}}$|[.,]\d+[-)]$"
"""The numerals that are numbers in some spelling, unlike 1.2.3 or 114 55."""


def bare(text: pa.Array, reading: Reading) -> pa.Array:
    """Take away the `symbols`. With a decimal mark, also give negative numbers a plain sign."""
    if reading.symbols:
        for symbol in sorted(reading.symbols, key=len, reverse=True):
            text = pc.replace_substring(text, symbol, "")
        text = pc.utf8_trim_whitespace(text)
    return with_plain_sign(text) if reading.decimal else text


def with_plain_sign(text: pa.Array) -> pa.Array:
    """Rewrite (5), 5- and Unicode's minus as -5."""
    return replaced(text, r"^(?:\((.+)\)|(.+)-|\x{2212}(.+))$", r"-\1\2\3")


def parse(text: pa.Array, decimal: str | None) -> pa.Array | None:
    """Parse bare numbers, as integers where all cells are, so that large ones stay apart."""
    if decimal:
        grouping = r"\." if decimal == "," else ","
        text = replaced(text, f"{grouping}|{_SPACE}", "")
        text = pc.replace_substring(text, ",", ".")
    has_point = pc.match_substring(text[:HEAD], ".").true_count
    types = [pa.float64()] if has_point else [pa.int64(), pa.uint64(), pa.float64()]
    return cast_to_first(text, types)


def plain(text: pa.Array, reading: Reading) -> pa.Array | None:
    """Parse the cells if all are finite numbers with no symbol or group. That takes no pattern."""
    if reading.symbols or (reading.decimal == "," and pc.match_substring(text, ".").true_count):
        return None
    numbers = parse(pc.replace_substring(text, ",", ".") if reading.decimal == "," else text, None)
    if numbers is None or not has_letters(text):
        return numbers
    # Arrow also reads nan, inf, and the integer 0x10.
    is_finite = pa.types.is_floating(numbers.type) and not pc.is_finite(numbers).false_count
    return numbers if is_finite else None
