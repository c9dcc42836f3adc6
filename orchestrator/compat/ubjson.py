"""Reading and writing the part of Universal Binary JSON that XGBoost writes its models in."""

import io
import struct
from typing import Any

_NUMBERS = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def key(name: str) -> bytes:
    """Return the name of a member, as XGBoost writes it."""
    return b"L" + struct.pack(">q", len(name.encode())) + name.encode()


def dumps(value: str | dict[str, Any]) -> bytes:
    """Return a string, or an object of strings and such objects, as XGBoost writes it."""
    if isinstance(value, str):
        return b"S" + key(value)
    return b"{" + b"".join(key(name) + dumps(value[name]) for name in sorted(value)) + b"}"


def loads(content: bytes) -> Any:
    """Return the document in `content`. Raises ValueError if there is none."""
    stream = io.BytesIO(content)

    def numbers(marker: bytes, count: int) -> list[Any]:
        layout = struct.Struct(f">{count}{_NUMBERS[marker]}")
        return list(layout.unpack(stream.read(layout.size)))

    def value(marker: bytes) -> Any:
        if marker == b"{":
            return {stream.read(value(m)).decode(): following() for m in markers_until(b"}")}
        if marker == b"S":
            return stream.read(following()).decode()
        if marker != b"[":
            return _CONSTANTS[marker] if marker in _CONSTANTS else numbers(marker, 1)[0]
        if stream.read(1) == b"#":  # XGBoost always gives the length, and sometimes one type
            return [following() for _ in range(following())]
        return numbers(stream.read(2)[:1], following())

    def markers_until(end: bytes) -> Any:
        return iter(lambda: stream.read(1), end)

    def following() -> Any:
        return value(stream.read(1))

    try:
        return following()
    except (KeyError, TypeError, OverflowError, RecursionError, struct.error):
        raise ValueError("this is not a model file") from None
