"""Reading and writing the part of Universal Binary JSON that XGBoost writes its models in."""

import struct
from typing import Any

import numpy as np

_CODES = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_NUMBERS = {marker: struct.Struct(f">{code}") for marker, code in _CODES.items()}
_DTYPES = {marker: np.dtype(f">{code}") for marker, code in _CODES.items()}
_MARKERS = {dtype: marker for marker, dtype in _DTYPES.items()}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}
_LENGTH = struct.Struct(">cq")
"""XGBoost takes only lengths of 64 bits, whose marker is L."""


def key(name: str) -> bytes:
    """Return the name of a member, as XGBoost writes it."""
    return _LENGTH.pack(b"L", len(name.encode())) + name.encode()


def dumps(value: Any) -> bytes:
    """Return a document as XGBoost writes it. Unlike its JSON, this holds any text."""
    if isinstance(value, str):
        return b"S" + key(value)
    if isinstance(value, dict):
        return b"{" + b"".join(key(name) + dumps(value[name]) for name in sorted(value)) + b"}"
    if isinstance(value, np.ndarray):
        dtype = value.dtype.newbyteorder(">")
        header = b"[$" + _MARKERS[dtype] + b"#" + _LENGTH.pack(b"L", value.size)
        return header + value.astype(dtype).tobytes()
    if isinstance(value, list):
        return b"[#" + _LENGTH.pack(b"L", len(value)) + b"".join(map(dumps, value))
    if value is None or isinstance(value, bool):
        return next(marker for marker, constant in _CONSTANTS.items() if constant is value)
    marker = b"d" if isinstance(value, float) else b"i" if -128 <= value < 128 else b"L"
    try:
        return marker + _NUMBERS[marker].pack(value)
    except (OverflowError, struct.error):
        raise ValueError("a number is too large") from None


def loads(content: bytes) -> Any:
    """Return the document in `content`, with typed arrays as NumPy's, or raise ValueError.

    Whatever two readers might take differently is refused, such as a repeated key.
    """
    at = 0

    def length() -> int:
        nonlocal at
        marker, count = _LENGTH.unpack_from(content, at)
        at += _LENGTH.size
        if marker != b"L" or not 0 <= count <= len(content) - at:
            raise ValueError
        return int(count)

    def text() -> str:
        nonlocal at
        size = length()
        at += size
        return content[at - size : at].decode()

    def members() -> dict[str, Any]:
        nonlocal at
        found = {}
        while content[at : at + 1] != b"}":
            name = text()
            if name in found:
                raise ValueError
            found[name] = value()
        at += 1
        return found

    def elements() -> Any:
        nonlocal at
        start = content[at : at + 3]
        if start[:1] == b"#":  # XGBoost always gives the length, and sometimes one type
            at += 1
            return [value() for _ in range(length())]
        if start[::2] != b"$#":
            raise ValueError
        at += 3
        array = np.frombuffer(content, _DTYPES[start[1:2]], length(), at)
        at += array.nbytes
        return array

    containers = {b"{": members, b"[": elements, b"S": text}

    def value() -> Any:
        nonlocal at
        marker = content[at : at + 1]
        at += 1
        if marker in containers:
            return containers[marker]()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        (number,) = _NUMBERS[marker].unpack_from(content, at)
        at += _NUMBERS[marker].size
        return number

    try:
        document = value()
        if at == len(content):
            return document
    except (ValueError, KeyError, RecursionError, struct.error):
        pass
    raise ValueError(f"this is not a model file, from byte {at:,} on")
