"""Cheap looks at a column of text, which spare most columns a pass of a pattern over each cell."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

HEAD = 64
"""How many cells are tried before all are."""
_ONES = bytes.maketrans(b"23456789", b"11111111")
_ZERO = pa.scalar(0)


def _highest_byte(text: pa.Array) -> int:
    """It may be a null's. The type is `large_string`."""
    _, offsets, content = text.buffers()
    if not (len(text) and content):
        return 0
    bounds = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return int(np.frombuffer(content, np.uint8)[bounds[0] : bounds[-1]].max(initial=0))


def is_ascii(text: pa.Array) -> bool:
    return _highest_byte(text) < 128


def has_letters(text: pa.Array) -> bool:
    """Tell whether some character may be a letter."""
    return _highest_byte(text) >= ord("A")


def shapes(text: pa.Array) -> pa.Array:
    """Return the text with 1 for each digit but 0."""
    valid, offsets, content = text.buffers()
    buffers = [valid, offsets, pa.py_buffer(content.to_pybytes().translate(_ONES))]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)


def are_empty(text: pa.Array) -> pa.Array:
    return pc.equal(pc.binary_length(text), _ZERO)


def replaced(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Replace a pattern that most columns lack. Looking for it is many times faster."""
    is_there = pc.match_substring_regex(text, pattern).true_count
    return pc.replace_substring_regex(text, pattern, replacement) if is_there else text


def cast_to_first(text: pa.Array, types: Iterable[pa.DataType]) -> pa.Array | None:
    """Cast to the first of the types that takes every cell, if any does."""
    for type in types:
        with suppress(pa.ArrowInvalid):
            if len(text) > HEAD:  # a cast goes on past a cell that fails, slowly
                text[:HEAD].cast(type)
            return text.cast(type)
    return None


def distinct_cells(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the distinct cells as they first occur, null too, and each row's place among them."""
    if pa.types.is_dictionary(array.type):
        used, places = distinct_cells(array.indices)
        return pa.DictionaryArray.from_arrays(used, array.dictionary), places
    encoded = array.dictionary_encode("encode")
    return encoded.dictionary, encoded.indices
